import numpy as np
import pytest

FITS = [
    ("abalone.data", 9, {}, 4177, 0.5378844),
    ("auto-mpg.data", 1, {"drop": 9}, 392, 0.8214781),
    ("auto-mpg.data", 1, {}, 392, 0.8214781),
    ("mpg_scale.txt", "label", {}, 392, 0.8214781),
    ("Concrete_Data.xls", 9, {}, 1030, 0.6154647),
    ("ENB2012_data.xlsx", "Y1", {"drop": "Y2"}, 768, 0.9162022),
    ("SeoulBikeData.csv", "Rented Bike Count", {"drop": "Date"}, 8760, 0.5504404),
    ("day.csv", "cnt", {"drop": ["instant", "dteday", "casual", "registered"]}, 731, 0.8002441),
    ("a_lvr_land_a.csv", "總價元", {"use": ["建物移轉總面積平方公尺", "鄉鎮市區"]}, 923, 0.6598992),
]


@pytest.mark.parametrize(("name", "target", "selection", "rows", "r2"), FITS)
def test_published_files_give_their_known_fit(shared_data, load, name, target, selection, rows, r2):
    data, X, y = load(shared_data / "real" / name, target, **selection)
    X, y = X - X.mean(axis=0), y - y.mean()
    residual = y - X @ np.linalg.lstsq(X, y)[0]
    assert data.n_rows == rows
    assert 1 - residual @ residual / (y @ y) == pytest.approx(r2, abs=6e-8)


def test_the_reading_of_a_windows_export_is_reported(shared_data, load):
    data, X, _ = load(shared_data / "real" / "SeoulBikeData.csv", 2)
    assert (data.reading["encoding"], data.reading["separator"]) == ("cp1252", ",")
    kinds = data.reading["columns"]
    assert [kinds[name] for name in ("Date", "Temperature(°C)", "Seasons", "Functioning Day")] == [
        "date", "number", "category", "boolean",
    ]  # fmt: skip
    assert X[0, 0] == np.datetime64("2017-12-01").astype(int)
