import torch

from avsr_torch.data.media import Frames, Recording, write_media
from avsr_torch.evaluation.checks.inspection import Inspector
from avsr_torch.evaluation.checks.inspection_overlay import write_overlay


def test_frames_at_an_uneven_rate_keep_their_times(tmp_path):
    pixels = (40 * torch.arange(5, dtype=torch.uint8)).view(5, 1, 1, 1).expand(5, 3, 32, 32)
    write_media(tmp_path / "clip.mkv", [Frames(pixels, torch.arange(5) / 10)], 10)
    recording = Recording(tmp_path / "clip.mkv")
    seen = Inspector(mouth_crops=True)(recording)._replace(times=torch.tensor([0.2, 0.3, 0.4, 0.7, 0.8]).double())
    write_overlay(tmp_path / "out.mp4", recording, seen, None, 16000)
    [shown] = Recording(tmp_path / "out.mp4").frames()
    assert (shown.pixels[:, 0, 200, 200] / 40).round().tolist() == [0, 0, 0, 1, 2, 2, 2, 3, 4]
    torch.testing.assert_close(shown.times, torch.arange(9).double() / 10)
