"""Speech and music, in the styles of public repositories. Untidy on purpose."""

import os
import random
from pathlib import Path

import librosa
import numpy as np
import soundfile as sf
import torch
import torch.nn.functional as F
from scipy import signal
from torch.utils.data import Dataset

from tests.loader.cheaper.files import write_sounds


class CFG:
    sr = 16_000
    n_mels = 64
    mask_width = 12


class MelClips(Dataset):
    def __init__(self, files, train=True):
        self.files, self.train = files, train

    def __len__(self):
        return len(self.files)

    def __getitem__(self, idx):
        y, sr = librosa.load(self.files[idx], sr=CFG.sr)
        mel = librosa.feature.melspectrogram(y=y, sr=sr, n_fft=512, hop_length=160, n_mels=CFG.n_mels)
        mel = librosa.power_to_db(mel, ref=np.max)
        mel = (mel - mel.mean()) / (mel.std() + 1e-6)
        if self.train:
            t0 = np.random.randint(0, mel.shape[1] - CFG.mask_width)
            mel[:, t0 : t0 + CFG.mask_width] = 0
        return torch.FloatTensor(mel).unsqueeze(0), idx % 4


def mel_masks(folder):
    return MelClips(write_sounds(folder))


class Utterances(Dataset):
    def __init__(self, manifest, alphabet=" abcdefghijklmnopqrstuvwxyz"):
        self.items = [line.split("|") for line in Path(manifest).read_text().splitlines()]
        self.char2id = {c: i for i, c in enumerate(alphabet)}
        self.window = torch.hann_window(400)

    def __len__(self):
        return len(self.items)

    def parse_audio(self, path):
        wav, rate = sf.read(path)
        if wav.ndim > 1:
            wav = wav.mean(axis=1)
        if rate != 16000:
            wav = signal.resample_poly(wav, 16000, rate)
        spec = torch.stft(torch.from_numpy(wav).float(), 400, 160, window=self.window, return_complex=True)
        return torch.log1p(spec.abs()).T

    def spec_augment(self, spec):
        for _ in range(2):
            f = int(torch.randint(0, spec.size(1) - 20, ()))
            spec[:, f : f + 20].fill_(spec.mean())
        return spec

    def __getitem__(self, index):
        path, text = self.items[index]
        tokens = [self.char2id[c] for c in text.lower() if c in self.char2id]
        return self.spec_augment(self.parse_audio(path)), torch.LongTensor(tokens)


def pad_collate(batch):
    specs, tokens = zip(*batch, strict=True)
    return torch.nn.utils.rnn.pad_sequence(specs, batch_first=True), torch.cat(tokens), [len(t) for t in tokens]


def utterances(folder):
    files = write_sounds(folder / "a", 4) + write_sounds(folder / "b", 4, seconds=1, channels=2, seed=9)
    (folder / "train.txt").write_text("\n".join(f"{path}|Hello{' you' * at}!" for at, path in enumerate(files)))
    return Utterances(folder / "train.txt")


class RandomSecond(Dataset):
    def __init__(self, files, samples_per_epoch=16):
        self.files, self.n = files, samples_per_epoch

    def __len__(self):
        return self.n

    def __getitem__(self, _):
        audio, rate = sf.read(random.choice(self.files), dtype="float32")
        start = random.randrange(len(audio) - rate)
        piece = audio[start : start + rate]
        piece *= random.uniform(0.5, 1.0)
        return torch.from_numpy(piece)


def random_second(folder):
    return RandomSecond(write_sounds(folder, seconds=2))


class Stems(Dataset):
    def __init__(self, root, sources=("vocals", "drums", "bass"), target="vocals", seconds=0.5):
        self.songs = sorted(p for p in Path(root).iterdir() if p.is_dir())
        self.sources, self.target, self.chunk = sources, target, int(seconds * 44100)

    def __len__(self):
        return len(self.songs) * 3

    def __getitem__(self, index):
        stems = []
        for source in self.sources:
            song = self.songs[index // 3] if source == self.target else random.choice(self.songs)
            audio = sf.read(song / f"{source}.flac", dtype="float32", always_2d=True)[0].T
            offset = np.random.randint(audio.shape[-1] - self.chunk)
            audio = torch.tensor(audio[:, offset : offset + self.chunk])
            audio *= 0.25 + torch.rand(1)
            if torch.rand(1) < 0.5:
                audio = audio.flip(0)
            stems.append(audio)
        stems = torch.stack(stems)
        return stems.sum(0), stems[self.sources.index(self.target)]


def stems(folder):
    for song in range(4):
        for at, source in enumerate(["vocals", "drums", "bass"]):
            write_sounds(folder / f"song{song}", 1, name=f"{source}.flac", seconds=1, channels=2, seed=3 * song + at)
    return Stems(folder)


def load_wav(path, length):
    wav = torch.from_numpy(librosa.load(path, sr=16000, mono=True)[0])
    return F.pad(wav, (0, max(0, length - len(wav))))


class NoisySpeech(Dataset):
    def __init__(self, clean, noise_dir, snrs=(0, 5, 10), length=16000, seed=3):
        self.clean, self.noise_dir, self.snrs, self.length = clean, noise_dir, snrs, length
        self.noises = sorted(os.listdir(noise_dir))
        self.rng = np.random.RandomState(seed)

    def __len__(self):
        return len(self.clean)

    def cut(self, wav):
        start = self.rng.randint(0, len(wav) - self.length + 1)
        return wav[start : start + self.length]

    def __getitem__(self, i):
        clean = self.cut(load_wav(self.clean[i], self.length))
        noise = self.cut(load_wav(os.path.join(self.noise_dir, self.rng.choice(self.noises)), self.length))
        noise *= clean.norm() / (noise.norm() * 10 ** (random.choice(self.snrs) / 20))
        return {"noisy": clean + noise, "clean": clean}


def noise_mixing(folder):
    write_sounds(folder / "noise", 4, seconds=2, seed=50)
    return NoisySpeech(write_sounds(folder / "clean"), str(folder / "noise"))
