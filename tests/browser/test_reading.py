import json

from playwright.sync_api import expect

from tests.browser.lab import NARROW

CHAT = [
    {"role": "system", "content": "Answer briefly."},
    {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is <b>this</b>?\nAnd $why$?"}]},
    {"role": "assistant", "tool_calls": [{"name": "look_up", "arguments": {"word": "shard"}}]},
    {"role": "tool", "content": "One file of many. " * 1500 + "The end."},
    {"role": "assistant", "content": "A shard."},
]
CELLS = [
    f"""import h5py, numpy as np, tokenizers, dsexplore as dx, dsexplore.widgets.browser
dsexplore.widgets.browser.SUMMARY_SECONDS = 1e6
dx.explore([{{"kind": f"kind {{n % 10}}", "time": 1700000000.5 + n, "messages": {CHAT}}} for n in range(40)], page_size=6)""",
    """words = "<pad> What is a shard ? One file of many .".split()
tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(dict(zip(words, range(11))), "<pad>"))
ids = np.array([([1, 2, 3, 4, 5] + [6, 7, 8, 9, 10] * n + [0] * 200)[:200] for n in (1, 20)])
with h5py.File("tokens.h5", "w") as file:
    file.update(input_ids=ids, attention_mask=(ids > 0).astype(int), labels=np.where(ids > 5, ids, -100))
dx.explore("tokens.h5", tokenizer=tokenizer)""",
]


def test_conversations_and_tokens_are_read_and_copied(lab):
    with lab.notebook(CELLS) as notebook:
        notebook.run_all()
        page = notebook.page
        chats, tokens = (page.locator(".dsx-browser").nth(index) for index in range(2))
        chats.get_by_role("button", name="Summarise").click()
        expect(chats.locator(".dsx-note")).to_contain_text("all 40 rows")
        chats.locator("tbody tr").first.click()
        expect(chats.locator(".dsx-turn").nth(1)).to_contain_text("What is <b>this</b>?")
        notebook.photograph("chat", chats)
        chats.get_by_role("button", name="Read on").click()
        expect(chats.locator(".dsx-turn .dsx-role")).to_have_text([turn["role"] for turn in CHAT])
        expect(chats.locator(".dsx-turn").nth(3)).to_have_text("tool" + CHAT[3]["content"])
        chats.get_by_role("button", name="Copy").click()
        expect(chats).to_contain_text("Copied as JSON.")
        assert json.loads(page.evaluate("navigator.clipboard.readText()")) == CHAT

        chats.get_by_title("6 others").click()
        expect(chats.get_by_role("group", name="Classes")).to_contain_text("10 classes of kind")
        for typed, alerts in (("first", 1), ("0", 0)):
            chats.get_by_label("Go to row").fill(typed)
            chats.get_by_label("Go to row").press("Enter")
            expect(chats.get_by_role("alert")).to_have_count(alerts)

        expect(tokens.locator(".dsx-note")).to_contain_text("all 2 rows")
        tokens.locator("summary").click()
        notebook.photograph("token-table", tokens)
        tokens.locator("tbody tr").first.click()
        expect(tokens.locator(".dsx-inspector")).to_contain_text("190 padding")
        notebook.photograph("tokens", tokens)
        page.evaluate("() => { navigator.clipboard.writeText = undefined }")  # as over plain HTTP
        tokens.get_by_role("button", name="Copy").first.click()
        expect(tokens).to_contain_text("press Ctrl+C")
        assert json.loads(page.evaluate("String(getSelection())")) == [1] * 10 + [0] * 190
        tokens.get_by_label("Array").select_option("/labels")
        expect(tokens.locator("th")).to_have_count(2)
        expect(tokens.locator(".dsx-tree")).to_be_hidden()

        page.set_viewport_size({**NARROW, "height": 600})
        chats.locator("tbody tr").nth(1).click()
        expect(chats.get_by_text("Row 1", exact=True)).to_be_in_viewport()
