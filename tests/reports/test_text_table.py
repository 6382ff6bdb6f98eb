from router_heads.reports.text_table import TextTable, show

PROSE = "A well-meant sentence that names `router-heads export --out router` and goes on. " * 4


def test_a_width_wraps_prose_and_tables_and_loses_no_word(capsys):
    show([PROSE, f"- {PROSE}", TextTable("T", ["Plan", "Cost"], [[PROSE, "1,234.5"]], PROSE)], width=80)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    assert " ".join(lines).split()[: len(PROSE.split())] == PROSE.split()
    assert sum("`router-heads export --out router`" in line for line in lines) >= 12
    assert any(line.endswith("1,234.5") for line in lines)


def test_commands_and_paths_stay_whole_and_nothing_wraps_unasked(capsys):
    whole = [f"  {PROSE}.", f"Next: {PROSE}.", f"Report: {PROSE}.", "long/" * 30]
    show(whole, width=80)
    show([f"{PROSE}."])
    assert capsys.readouterr().out.splitlines() == [*whole, f"{PROSE}."]
