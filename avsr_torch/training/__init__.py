"""Training with Lightning: the data module, the LightningModules, and the recipe that runs them in stages."""

from avsr_torch.training.adaptation import Adaptation
from avsr_torch.training.data.batches import Shuffled
from avsr_torch.training.data.examples import Batch, Example
from avsr_torch.training.data.module import SpeechDataModule
from avsr_torch.training.gradient import Schedule, descend
from avsr_torch.training.modules.em import EMModule
from avsr_torch.training.modules.recognizer import RecognizerModule
from avsr_torch.training.recipe import Recipe, Trained
from avsr_torch.training.running.launch import launch
from avsr_torch.training.running.runner import Runner
from avsr_torch.training.stages.context import Context, Stage

__all__ = [
    "Adaptation",
    "Batch",
    "Context",
    "EMModule",
    "Example",
    "Recipe",
    "RecognizerModule",
    "Runner",
    "Schedule",
    "Shuffled",
    "SpeechDataModule",
    "Stage",
    "Trained",
    "descend",
    "launch",
]
