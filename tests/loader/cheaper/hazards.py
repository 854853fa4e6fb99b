"""Datasets whose batches change when a line is moved, merged or kept on too little evidence."""

import json
import random
from collections import defaultdict

import numpy as np
import torch
from PIL import Image, ImageSequence

from tests.loader.cheaper.small import ROWS, SMALL, Rows


class Hazard(Rows):
    """Its subclasses are run with a store."""


class Indexed(Rows):
    """Its subclasses hold their rows in memory, and are offered to be indexed a batch at once."""


def inverted(x):
    return 255 - x


class Flip:
    is_on = False

    def draw(self):
        self.is_on = random.random() < 0.5

    def __call__(self, x):
        return np.flip(x, 0) if self.is_on else x


class ShuffledSteps(Hazard):
    """The list of steps gets another order within each sample."""

    def setup(self):
        self.steps = [inverted, np.square]

    def __getitem__(self, i):
        x = np.load(self.arrays[i])
        random.shuffle(self.steps)
        for step in self.steps:
            x = step(x)
        return x


class StepsDrawnInComprehension(Hazard):
    """A comprehension makes each step draw the setting that it then branches on."""

    def setup(self):
        self.steps = [Flip()]

    def __getitem__(self, i):
        [step.draw() for step in self.steps]
        x = np.load(self.arrays[i])
        for step in self.steps:
            x = step(x)
        return np.sqrt(x)


class StepDrawnUnderAnotherName(Hazard):
    """A step draws as a member of a list, and is called as an attribute."""

    def setup(self):
        self.flip = Flip()
        self.steps = [self.flip]

    def __getitem__(self, i):
        for _, step in enumerate(self.steps):
            step.draw()
        return np.sqrt(self.flip(np.load(self.arrays[i])))


class PagesByIterator(Hazard):
    """A library walks through the pages of an opened file, of which a plain picture has only one."""

    def __getitem__(self, i):
        document = Image.open(self.pages[i])
        return np.stack([np.array(page) for page in ImageSequence.Iterator(document)])


def pages_of(document):
    for number in range(document.n_frames):
        document.seek(number)
        yield np.array(document)


class PagesByGenerator(Hazard):
    """A generator seeks in an opened file."""

    def __getitem__(self, i):
        document = Image.open(self.pages[i])
        return np.stack(list(pages_of(document)))


class PagesByGetattr(Hazard):
    """The default of `getattr` would hide that a plain picture has no count of pages."""

    def __getitem__(self, i):
        document = Image.open(self.pages[i])
        turns = random.randrange(getattr(document, "n_frames", 1))
        return np.array(document.rotate(90 * turns))


class AsksForKindOfPicture(Hazard):
    """`hasattr` and `type` tell an opened JPEG from a plain picture."""

    def __getitem__(self, i):
        photo = Image.open(self.photos[i])
        turned = photo.rotate(random.random())
        print(end="")
        return turned, hasattr(photo, "_getexif"), type(photo).__name__


def padded(boxes):
    while len(boxes) < 4:
        boxes.append([0, 0, 0, random.random()])
    return np.array(boxes)


class CountsBeforePadding(Hazard):
    """In one statement a list is counted, and then made longer."""

    def __getitem__(self, i):
        with open(self.boxes[i]) as file:
            boxes = json.load(file)
        return len(boxes), padded(boxes), np.load(self.arrays[i]) * 2


class ArchiveReadTwice(Hazard):
    """Each lookup in an npz file gives a new array, so an edit of one leaves the other alone."""

    def __getitem__(self, i):
        archive = np.load(self.archives[i])
        clean = archive["image"]
        noisy = archive["image"]
        noisy += np.random.rand()
        return noisy, clean


class ReadAfterDrawnRead(Hazard):
    """A read of a fixed length starts where one of a drawn length ended."""

    def __getitem__(self, i):
        length = random.randint(1, 50)
        with open(self.binaries[i], "rb") as file:
            header = file.read(4)
            context = file.read(length)
            target = file.read(8)
        return header, context, target


class ReadAfterDrawnSeek(Hazard):
    """A read of a fixed length starts at a drawn place."""

    def __getitem__(self, i):
        start = random.randint(1, 50)
        file = open(self.binaries[i], "rb")  # noqa: SIM115
        place = file.seek(start)
        piece = np.frombuffer(file.read(8), np.uint8)
        file.close()
        return piece, place


class GrowingVocabulary(Hazard):
    """Looking a new word up numbers it, so the order of lookups matters."""

    def setup(self):
        self.numbers = defaultdict()
        self.numbers.default_factory = self.numbers.__len__

    def __getitem__(self, i):
        with open(self.texts[i]) as file:
            words = file.read().split()
        return torch.tensor([self.numbers[word] for word in words]), self.numbers[self.texts[i]]


class ViewEditedThroughDict(Hazard):
    """An array is edited through a dict, after a view of it was taken."""

    def __getitem__(self, i):
        image = np.load(self.arrays[i])
        sample = {"image": image}
        print(end="")
        channels_first = image.transpose(2, 0, 1)
        sample["image"][: random.randint(1, 9)] = 0
        return channels_first


class SetBeforeBreak(Hazard):
    """A value of the row leaves a loop only by its `break`."""

    def setup(self):
        self.gains = list(range(1, ROWS + 1))

    def __getitem__(self, i):
        x = np.load(self.arrays[i])
        for floor in range(3):
            gain = self.gains[i]
            if x.max() > floor:
                break
            gain = 1
        return np.sqrt(x) * gain


class LambdaReadsLaterDraw(Hazard):
    """A lambda reads a variable that is drawn after the lambda was made."""

    def __getitem__(self, i):
        side = 10
        shrink = lambda picture: picture.resize((side, side))  # noqa: E731
        image = Image.open(self.pictures[i]).convert("RGB")
        side = random.randint(10, 20)
        small = shrink(image)
        return small


class LambdaIsOnlyReader(Hazard):
    """Nothing but an earlier lambda reads the last value of a variable."""

    def __getitem__(self, i):
        x = np.load(self.arrays[i])
        callbacks = [lambda offset: x + offset]
        x = np.sqrt(x)
        print(end="")
        x = np.sqrt(x)
        return callbacks[0](random.random())


class LambdasShareLoopVariable(Hazard):
    """Lambdas that were made in a loop all see its last step."""

    def setup(self):
        self.steps = [np.sqrt, lambda x: x * random.random(), np.square]

    def __getitem__(self, i):
        x = np.load(self.arrays[i])
        replays = []
        for step in self.steps:
            replays.append(lambda value: step(value))  # noqa: B023
            x = step(x)
        return [replay(x) for replay in replays]


class ShallowCopyEdited(Hazard):
    """The copy of a record shares its array, so the boxes shrink from epoch to epoch."""

    def setup(self):
        self.records = [{"path": path, "box": np.ones(4)} for path in self.arrays]

    def __getitem__(self, i):
        record = self.records[i].copy()
        x = np.sqrt(np.load(record["path"]))
        record["box"] *= 0.5
        return x, record["box"].copy()


class ShallowCopyEditedByDraw(ShallowCopyEdited):
    """The copy of a record takes a fixed result, and then a drawn edit of the array that it shares."""

    def __getitem__(self, i):
        record = self.records[i].copy()
        record["image"] = np.sqrt(np.load(record["path"]))
        print(end="")
        record["box"] *= random.random()
        return record["image"], record["box"].copy()


def put_image(sample, image):
    sample["image"] = image


class EditedWhereHelperPutIt(Hazard):
    """An array is edited through the dict that a helper put it into."""

    def __getitem__(self, i):
        x = np.load(self.arrays[i])
        sample = {}
        put_image(sample, x)
        gain = random.random()
        sample["image"] *= gain
        root = np.sqrt(x)
        return root


class EditedInNestedList(Hazard):
    """An array is edited through a list inside a dict."""

    def __getitem__(self, i):
        x = np.load(self.arrays[i])
        sample = {"views": []}
        sample["views"].append(x)
        gain = random.random()
        sample["views"][0] *= gain
        root = np.sqrt(x)
        return root


class EditedThroughSecondName(Hazard):
    """An array goes into a dict under one of the dict's names, and is edited under the other."""

    def __getitem__(self, i):
        x = np.load(self.arrays[i])
        sample = {}
        same = sample
        sample["image"] = x
        gain = random.random()
        same["image"] *= gain
        root = np.sqrt(x)
        return root


class PictureSharesArray(Hazard):
    """A grey picture shares the memory of its array, which is edited afterwards."""

    def __getitem__(self, i):
        pixels = np.array(Image.open(self.masks[i]))
        picture = Image.fromarray(pixels)
        pixels[: random.randint(1, 9)] = 0
        return picture


class DrawBeforeCaughtError(Hazard):
    """The generator has moved by the time that a missing file ends the sample."""

    def setup(self):
        self.arrays[1] = str(self.folder / "missing.npy")

    def __getitem__(self, i):
        try:
            background = np.load(self.arrays[0])
            gain = random.random()
            x = np.load(self.arrays[i])
        except OSError:
            return None
        return background * gain + x


class LookupAfterEarlyReturn(Hazard):
    """A lookup would raise for the rows without a label, which have returned by then."""

    def setup(self):
        self.labels = [0, None, 1, 1, None, 0]
        self.weights = [0.5, 2.0]

    def __getitem__(self, i):
        x = np.sqrt(np.load(self.arrays[i]))
        label = self.labels[i]
        if label is None:
            return x, -1
        weight = self.weights[label]
        return x * weight, label


class LookupAfterEarlyReturnAndDraw(LookupAfterEarlyReturn):
    """The same lookup stands between a draw and fixed work, which invites moving it up."""

    def __getitem__(self, i):
        image = Image.open(self.pictures[i]).convert("RGB")
        label = self.labels[i]
        gain = random.random()
        if label is None:
            return image.resize(SMALL), gain
        weight = self.weights[label]
        x = np.array(image.resize(SMALL)) * weight
        return x * gain, label


class LookupAfterCaughtError(Hazard):
    """A lookup would raise for the row whose file is missing, which has returned by then."""

    def setup(self):
        self.weights = {path: 1 + at for at, path in enumerate(self.pictures)}
        self.pictures[1] = str(self.folder / "missing.png")

    def __getitem__(self, i):
        path = self.pictures[i]
        try:
            image = Image.open(path).convert("RGB")
        except OSError:
            return None
        weight = self.weights[path]
        return np.array(image.resize(SMALL)) / weight


class LookupAfterCaughtErrorAndDraw(LookupAfterCaughtError):
    """The same lookup stands between a draw and fixed work."""

    def __getitem__(self, i):
        path = self.pictures[i]
        try:
            image = Image.open(path).convert("RGB")
        except OSError:
            return random.random()
        gain = random.random()
        weight = self.weights[path]
        x = np.array(image.resize(SMALL)) / weight
        return x * gain


class WholeNumberDivided(Indexed):
    """A Python float makes a float32 tensor, where an array of them makes float64."""

    def setup(self):
        self.features = torch.ones(ROWS, 3)
        self.ages = [10, 20, 33, 40, 50, 61]

    def __getitem__(self, i):
        return self.features[i], torch.tensor(self.ages[i] / 100)


class IndexTimesFloat(WholeNumberDivided):
    """The index itself becomes a Python float."""

    def __getitem__(self, i):
        return self.features[i], torch.tensor(i * 0.1)


class LabelsBecomeSoft(Indexed):
    """A list of whole numbers is replaced by one of lists."""

    def setup(self):
        self.features = torch.ones(ROWS, 3)
        self.labels = [0, 1] * 3

    def before_epoch(self, epoch):
        if epoch == 2:
            self.labels = [[0.1, 0.9]] * ROWS

    def __getitem__(self, i):
        return self.features[i], torch.tensor(self.labels[i])


class PickedByMask(Indexed):
    """A row of booleans picks values, which several rows at once cannot."""

    def setup(self):
        self.values = np.arange(float(ROWS))
        self.picks = np.eye(ROWS, dtype=bool)

    def __getitem__(self, i):
        return self.values[self.picks[i]]
