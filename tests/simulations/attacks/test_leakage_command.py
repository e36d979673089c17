"""`python -m simulations.leakage`."""

import json

from simulations import leakage


def test_each_method_gets_a_row_and_one_that_cannot_erase_is_not_attacked(tmp_path, capsys):
    flags = [
        "--dataset",
        "breast-cancer",
        "--erasures",
        "20",
        "--methods",
        "unmasked,federaser,private",
    ]
    assert leakage.main([*flags, "--set", "private.epsilon=2", "--out", str(tmp_path / "out")]) == 0
    exact, federaser, private = json.loads((tmp_path / "out" / "results.json").read_text())[
        "methods"
    ]
    assert exact["auroc"] > 0.9 and exact["revealed"]["server"]["gain"]["low"] > 0.5
    assert federaser["revealed"] is None and "cannot erase" in federaser["not_attacked"]
    assert "--range" in private["not_attacked"] and private["method_settings"]["epsilon"] == 2
    assert exact["schema_changes"] is not None and federaser["schema_changes"] is None
    printed = capsys.readouterr().out
    assert "The remaining patients would give" in printed
    assert "not attacked" in printed and (tmp_path / "out" / "leakage.png").exists()


def test_a_setting_must_name_one_of_the_methods(capsys):
    assert leakage.main(["--methods", "exact", "--set", "epsilon=2"]) == 2
    assert "must begin with one of the methods" in capsys.readouterr().err
