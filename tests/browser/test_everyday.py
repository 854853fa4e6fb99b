from playwright.sync_api import expect

from tests.support import ROOT


def test_the_everyday_notebook(lab):
    with lab.notebook(copy_of=ROOT / "notebooks/08-everyday-data.ipynb") as notebook:
        notebook.run_all()
        page = notebook.page
        reviews, pictures = (page.locator(".dsx-browser").nth(index) for index in range(2))
        expect(reviews.locator(".dsx-note")).to_contain_text("a sample of 1,000 of 5,000 rows")
        reviews.get_by_title("values fair").click()
        expect(reviews.locator(".dsx-status")).to_have_text("1–10 of 750 rows where label = 'fair'")
        expect(reviews.get_by_label("Condition")).to_have_value("label = 'fair'")
        notebook.photograph("headers", reviews)
        reviews.get_by_title("values fair").press("ArrowUp")
        page.keyboard.press("Enter")
        expect(reviews.locator(".dsx-status")).to_contain_text("1,000 rows where label = 'bad'")
        reviews.get_by_label("Condition").fill("secnds > 20")
        reviews.get_by_label("Condition").press("Enter")
        expect(reviews.get_by_role("alert")).to_contain_text("Perhaps it is seconds")
        reviews.get_by_label("Condition").fill("seconds > 20")
        reviews.get_by_label("Condition").press("Enter")
        expect(reviews.locator(".dsx-status")).to_contain_text("rows where seconds > 20")
        reviews.get_by_title("Sort by seconds").click()
        reviews.get_by_title("Sort by seconds, descending").press("Enter")
        expect(reviews.locator("th[aria-sort=descending]")).to_contain_text("seconds")
        reviews.locator("th[data-key=label]").get_by_role("button", name="All classes").click()
        reviews.get_by_role("group", name="Classes").get_by_role("button", name="good 3,250").click()
        expect(reviews.locator(".dsx-status")).to_contain_text(
            "seconds > 20 and label = 'good', by seconds, descending"
        )
        notebook.photograph("views", reviews)
        reviews.get_by_role("button", name="Export as code").click()
        for command in ("insert-cell-below", "replace-selection"):  # JupyterLab asks, as this notebook is not trusted
            page.locator(".jp-Dialog", has_text=command).get_by_role("button", name="Run Once").click()
        expect(reviews.locator(".dsx-searching")).to_contain_text("in the cell below")
        assert any("def select_rows" in source for source in notebook.sources())
        reviews.get_by_role("button", name="Close").click()
        reviews.get_by_role("button", name="All rows").click()
        expect(reviews.get_by_label("Condition")).to_have_value("")
        reviews.get_by_label("Search", exact=True).fill("R0432")
        reviews.get_by_label("Search", exact=True).press("Enter")
        expect(reviews.locator(".dsx-searching")).to_contain_text("covered all 5,000 rows")
        expect(reviews.locator("tbody tr").last).to_contain_text("r04329")
        notebook.photograph("search", reviews)
        reviews.get_by_role("button", name="All rows").click()
        expect(reviews.locator(".dsx-status")).to_contain_text("Rows 0–9")

        pictures.get_by_title("mode L").click()
        expect(pictures.locator("tbody tr")).to_have_count(1)
        expect(pictures.locator("tbody tr")).to_contain_text("00066.jpg")
        pictures.get_by_role("button", name="All rows").click()
        expect(pictures.locator("tbody tr")).to_have_count(5)
        notebook.photograph("folder", pictures)
        pictures.get_by_role("button", name="Grid").click()
        expect(pictures.locator(".dsx-tile")).to_have_count(48)
        pictures.locator(".dsx-tile").nth(7).click()
        expect(pictures.locator(".dsx-inspector")).to_contain_text("Row 7")
        notebook.photograph("grid", pictures)

        panel = page.locator(".dsx-panel")
        panel.locator(".dsx-finding", has_text="odd-sample").locator("b").click()
        expect(panel.locator(".dsx-inspector")).to_contain_text("160×160 L")
        expect(panel.locator(".dsx-inspector img")).to_be_visible()
        notebook.photograph("finding", panel)
        panel.locator(".dsx-error").get_by_role("button").press("Enter")
        expect(panel.locator(".dsx-inspector")).to_contain_text("truncated")
        notebook.photograph("lines", page.locator(".jp-RenderedHTML > .dsx").first)
