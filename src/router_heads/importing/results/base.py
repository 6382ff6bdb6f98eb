"""What a pair and a pool each take from the models' columns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from router_heads.importing.long.models import columns_of
from router_heads.importing.long.table import LongTable
from router_heads.importing.settings import ImportSettings
from router_heads.pairs.manifest import Description, PoolModel
from router_heads.pairs.writing import SplitData


class ResultReader(ABC):
    """Call `drop_unusable`, then `read` once the rows are final, then the rest."""

    outcomes: np.ndarray  # (inputs, columns)
    outcome_columns: dict[str, np.ndarray]  # of the stored table of rows
    more_columns: dict[str, np.ndarray]

    def __init__(self, long: LongTable, settings: ImportSettings) -> None:
        self.long = long
        self.settings = settings
        self.labels = columns_of(long.input_tables[0], settings.label)

    @abstractmethod
    def drop_unusable(self) -> None: ...

    @abstractmethod
    def read(self) -> None: ...

    @abstractmethod
    def understood(self) -> dict[str, list[str]]:
        """By role, the log's columns that were read."""

    @abstractmethod
    def described(self, about: Description, splits: Mapping[str, SplitData], outside_test: np.ndarray) -> Description:
        """`about` with the models, their costs and the warnings about their outcomes."""

    def pool_models(self, outside_test: np.ndarray) -> list[PoolModel] | None:
        return None
