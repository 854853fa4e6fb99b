import statistics
import time
from pathlib import Path

import numpy as np
import soundfile
import stempeg

import dsexplore as dx
from tests.benchmarks.harness import ms, race, report
from tests.browser.lab import jupyterlab

# An analyser hears from its first sample on, where a recorder has to load first.
TAP = """
const connect = AudioNode.prototype.connect;
AudioNode.prototype.connect = function (target) {
  if (target instanceof AudioDestinationNode) connect.call(this, (window.ear = new AnalyserNode(this.context)));
  return connect.call(this, target);
};"""
# From a click into the middle of the song, with Play pressed at the same moment, to the first sample that sounds.
FIRST_SOUND = """() => {
  const surface = document.querySelector(".dsx-surface");
  surface.dataset.used = true;
  const toggle = () => surface.dispatchEvent(new KeyboardEvent("keydown", { key: " " }));
  window.took = new Promise((resolve) => surface.addEventListener("pointerup", async () => {
    const [began, block] = [performance.now(), new Float32Array(2048)];
    toggle();
    while (!block.some((sample) => sample) && performance.now() - began < 5000) await new Promise((go) => setTimeout(go, 1)).then(() => ear.getFloatTimeDomainData(block));
    resolve((performance.now() - began) / 1000);
    toggle();
  }));
}"""
# One window, asked for and received over the same channel, with the kernel otherwise idle.
ONE_WINDOW = """async ([commId, index]) => {
  const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
  const began = performance.now();
  await new Promise((resolve) => {
    const hear = (_, message) => message.content.data?.content?.id === began && resolve(kernel.iopubMessage.disconnect(hear));
    kernel.iopubMessage.connect(hear);
    kernel._comms.get(commId).send({ method: "custom", content: { action: "window", arguments: [index], id: began } });
  });
  return (performance.now() - began) / 1000;
}"""


def bench_stem_excerpts(folder, song_seconds=180):
    (folder / "songs").mkdir()
    path = dx.demo.stem_file(folder / "songs", seconds=song_seconds)
    tuning = dx.tune(folder / "songs")
    print(tuning.trials.drop(columns=["predicted", "stage", "reason"]).to_string())
    export = {}
    exec(tuning.to_code(list(tuning.trials["way"]).index("wav-float32")), export)
    (copy,) = export["convert"](folder / "copy")
    start = song_seconds / 2
    seeking, converted, peer = race(
        lambda: export["read_excerpt"](path, start, 6),
        lambda: export["read_excerpt"](copy, start, 6),
        lambda: stempeg.read_stems(path, start, 6, dtype=np.float32),
        repeats=5,
    )
    report("exported reader, times as fast as stempeg", peer / seeking, least=12, detail=ms(seeking, peer))
    report("the same after convert", peer / converted, least=50, detail=ms(converted, peer))


def bench_stem_wavs(folder):
    files = sorted(Path(dx.demo.stem_folders(folder, songs=1, seconds=60)).glob("*/*.wav"))
    song = dx.stems(files)
    ours, peer = race(
        lambda: song.read(30, 6),
        lambda: [soundfile.read(file, 6 * 44_100, 30 * 44_100, dtype="float32") for file in files],
        repeats=21,
    )
    report("6 s of five 16-bit WAV stems / soundfile", ours / peer, most=3, detail=ms(ours, peer))

    (folder / "clips").mkdir()
    for number in range(159):
        soundfile.write(folder / f"clips/{number}.wav", song.read(number / 3, 3)[0], 44_100, "PCM_16")
    dx.check(files[0])  # which imports what a check needs
    began = time.process_time()
    assert dx.check(folder / "clips").ok
    report("a shallow check of 159 short WAVs, seconds of CPU", time.process_time() - began, most=1.5)


def bench_stems(folder):
    path = dx.demo.stem_file(folder, seconds=180)
    for name, start, length, least in (("a whole song", 0, None, 3), ("ten seconds from the middle", 85, 10, 12)):
        ours, peer = race(
            lambda start=start, length=length: dx.stems(path).read(start, length),
            lambda start=start, length=length: stempeg.read_stems(path, start or None, length, dtype=np.float32),
            repeats=5,
        )
        report(f"{name}, times as fast as stempeg", peer / ours, least=least, detail=ms(ours, peer))

    sounds, windows = [], []
    cell = f"import dsexplore as dx\nplayer = dx.play({path!r})\nplayer"
    with jupyterlab(folder) as lab, lab.notebook([cell], init_script=TAP) as notebook:
        for _ in range(7):
            notebook.run_all()
            notebook.page.wait_for_selector(".dsx-surface:not([data-used])")
            notebook.page.evaluate(FIRST_SOUND)
            notebook.page.locator(".dsx-surface").click()  # while the waveforms are still being measured
            sounds.append(notebook.page.evaluate("took"))
            notebook.python("player.levels")
            notebook.page.wait_for_timeout(1500)
            comm = notebook.python("player.model_id").strip("'")
            windows.append(statistics.median(notebook.page.evaluate(ONE_WINDOW, [comm, at]) for at in (20, 30, 40)))
    sound, window = statistics.median(sounds), statistics.median(windows)
    report("first sound / decoding and sending one window", sound / window, most=3, detail=ms(sound, window))
