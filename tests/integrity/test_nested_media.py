"""Media inside lists and structs are decoded as `datasets` decodes them."""

import datasets
import pytest
from PIL import UnidentifiedImageError

import dsexplore as dx
from tests.data.test_everyday_sources import picture
from tests.integrity.exports import defined
from tests.support import slow

IMAGE = datasets.Image()


@slow
@pytest.mark.parametrize(
    ("feature", "nest", "broken", "is_saved"),
    [
        ([IMAGE], lambda value: [value, value], b"<html>Not found</html>", False),
        ({"left": IMAGE, "raw": datasets.Value("binary")}, lambda value: {"left": value, "raw": b""}, b"", False),
        ([{"views": [IMAGE]}], lambda value: [{"views": [value]}], b"<html>Not found</html>", True),
    ],
)
def test_a_broken_picture_at_any_depth(tmp_path, feature, nest, broken, is_saved):
    values = [nest({"bytes": broken if at == 2 else picture(at), "path": None}) for at in range(4)]
    dataset = datasets.Dataset.from_dict({"x": values}, datasets.Features({"x": feature}))
    with pytest.raises(UnidentifiedImageError):
        dataset[2]
    dataset.to_parquet(tmp_path / "a.parquet")
    report = dx.check(tmp_path / "a.parquet" if is_saved else dataset, deep=True)
    assert [(each.code, each.row) for each in report.findings] == [("undecodable", 2)]
    assert len(list(defined(report)["without_bad_rows"](dataset))) == 3
