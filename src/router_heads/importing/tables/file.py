"""MOVED."""

from router_heads.importing.tables.files import Reading as Reading
from router_heads.importing.tables.files import UserFile as UserFile
