import json

from playwright.sync_api import expect

CELLS = [
    """import torch, dsexplore as dx
from torch.utils.data import DataLoader
dx.explore(DataLoader(dx.demo.SlowPictures(24, wait_seconds=0), 12))""",
    """time = torch.arange(48_000) / 16_000
waves = [torch.sin(time * 900 * (n + 2)) * torch.sin(time * (n + 1)) / 2 for n in range(4)]
rows = [{"wave": wave, "ids": torch.arange(40), "loss": torch.tensor(1.0) / n, "text": f"<i>{n}"} for n, wave in enumerate(waves)]
dx.explore(DataLoader(rows, 4))""",
    """import numpy as np, tokenizers
from PIL import Image
class Shapes(torch.utils.data.Dataset):
    def __init__(self):
        self.transform = lambda image: np.array(image.crop((0, 16, 64, 80)), "f4") / 127.5 - 1
    def __len__(self):
        return 4
    def __getitem__(self, n):
        y, x = np.mgrid[:96, :128]
        mask = (np.hypot(x - 30, y - 45) < 12 + 4 * n) * (n + 1) + (x < 6) * 255
        image = Image.fromarray(np.dstack([x * 2, y * 2, (mask > 0) * 200]).astype("u1"))
        return {"image": self.transform(image), "mask": mask[16:80, :64]}
dx.explore(DataLoader(Shapes(), 4))""",
    """words = "<pad> What is a shard ? One file of many .".split()
tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(dict(zip(words, range(11))), "<pad>"))
ids = torch.tensor([([1, 2, 3, 4, 5] + [6, 7, 8, 9, 10] * n + [0] * 9000)[:9000] for n in (1, 20)])
labels = torch.where(ids > 5, ids, -100)
rows = [{"input_ids": ids[n], "attention_mask": (ids[n] > 0).long(), "labels": labels[n]} for n in range(2)]
dx.explore(DataLoader(rows, 2), tokenizer=tokenizer)""",
]


def test_batches_show_and_sound(lab):
    with lab.notebook(CELLS) as notebook:
        notebook.run_all()
        pictures, sounds, masks, texts = (notebook.page.locator(".dsx-batches").nth(index) for index in range(4))
        expect(pictures.locator(".dsx-fields")).to_contain_text("(12, 3, 48, 48)")
        expect(pictures.locator(".dsx-picture")).to_have_count(10)
        notebook.photograph("batch-pictures", pictures)
        pictures.get_by_role("button", name="Later").press("Enter")
        expect(pictures.locator(".dsx-picture")).to_have_count(2)
        pictures.get_by_role("button", name="Next batch").click()
        expect(pictures.get_by_role("status")).to_have_text("Batch 1 (2 in an epoch)")

        expect(sounds).to_contain_text("1 NaN or infinite")
        expect(sounds).to_contain_text("<i>2")
        notebook.photograph("batch-sounds", sounds)
        sounds.get_by_label("Play sample 1").click()
        notebook.page.wait_for_function(
            "audio => audio.currentTime > 0.1", arg=sounds.locator("audio").element_handle()
        )

        masks.get_by_role("button", name="Before transforms").click()
        expect(masks.get_by_text("image 128×96 RGB")).to_have_count(4)
        expect(masks.get_by_alt_text("Over image")).to_have_count(4)
        notebook.photograph("batch-masks", masks)

        expect(texts.locator(".dsx-token-runs .dsx-token-ignored").first).to_have_text("What is a shard ?")
        texts.get_by_role("button", name="Show all").first.click()
        texts.get_by_role("button", name="As numbers").click()
        notebook.photograph("batch-tokens", texts)
        texts.get_by_role("button", name="Copy").click()
        expect(texts).to_contain_text("Copied.")
        assert json.loads(notebook.page.evaluate("navigator.clipboard.readText()")) == [*range(1, 11), *[0] * 8990]
