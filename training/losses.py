"""The terms of the papers' losses. Each takes a restored and a clean batch in [0, 1]."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import pairwise

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from runtime.errors import FairweatherError

Term = Callable[[Tensor, Tensor], Tensor]


def ssim(a: Tensor, b: Tensor) -> Tensor:
    """Wang et al.'s mean SSIM, with their 11x11 Gaussian window of sigma 1.5."""
    taps = (-(torch.arange(-5, 6).to(a) ** 2) / (2 * 1.5**2)).softmax(0)

    def local_mean(x: Tensor) -> Tensor:
        planes = x.reshape(-1, 1, *x.shape[2:])
        return F.conv2d(F.conv2d(planes, taps.view(1, 1, -1, 1)), taps.view(1, 1, 1, -1))

    mean_a, mean_b = local_mean(a), local_mean(b)
    product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
    covariance, variances = local_mean(a * b) - product, local_mean(a * a + b * b) - squares
    c1, c2 = 0.01**2, 0.03**2
    return ((2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))).mean()


def _spectrum(error: Tensor) -> Tensor:
    return torch.view_as_real(torch.fft.fft2(error))


def rmse(restored: Tensor, clean: Tensor, least_square: float = 1e-5) -> Tensor:
    """Each picture's own RMSE, so that light weather is not drowned out by heavy."""
    return ((restored - clean).square().mean(dim=(1, 2, 3)) + least_square).sqrt().mean()


def worst_patch(restored: Tensor, clean: Tensor) -> Tensor:
    """The mean error in each picture's worst 8x8 patch, which is where a lamp or a sign is lost."""
    return F.avg_pool2d((restored - clean).abs().mean(1), 8).amax((1, 2)).mean()


class Perceptual(nn.Module):
    """The mean squared difference of VGG16's features, averaged over layers 3, 8 and 15."""

    REPOSITORY = "timm/vgg16.tv_in1k"
    LAYERS = (3, 8, 15)

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for widths in ((3, 64, 64), (64, 128, 128), (128, 256, 256, 256)):
            for inputs, outputs in pairwise(widths):
                layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU()]
            layers.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers[: max(self.LAYERS) + 1])
        with safetensors.safe_open(self._download(), "pt") as file:
            self.load_state_dict({key: file.get_tensor(key) for key in self.state_dict()})
        self.requires_grad_(False)

    def _download(self) -> str:
        from huggingface_hub import hf_hub_download

        try:
            return hf_hub_download(self.REPOSITORY, "model.safetensors")
        except Exception as error:  # Its type depends on the hub's HTTP client.
            raise FairweatherError(f"the perceptual loss needs {self.REPOSITORY} from Hugging Face: {error}") from error

    def forward(self, restored: Tensor, clean: Tensor) -> Tensor:
        mean, deviation = restored.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        of_restored, of_clean = (restored - mean) / deviation, (clean - mean) / deviation
        losses = []
        for index, layer in enumerate(self.features):
            of_restored, of_clean = layer(of_restored), layer(of_clean)
            if index in self.LAYERS:
                losses.append(F.mse_loss(of_restored, of_clean))
        return torch.stack(losses).mean()


TERMS: dict[str, Term] = {
    "smooth_l1": F.smooth_l1_loss,
    "mse": F.mse_loss,
    "rmse": rmse,
    "worst_patch": worst_patch,
    "ssim": lambda restored, clean: 1 - ssim(restored, clean),
    "fft_l1": lambda restored, clean: _spectrum(restored - clean).abs().mean(),
    "fft_mse": lambda restored, clean: _spectrum(restored - clean).square().mean(),
}


def weighted_loss(weights: Mapping[str, float], device: torch.device) -> Term:
    terms = []
    for name, weight in weights.items():
        term = Perceptual().to(device) if name == "perceptual" else TERMS[name]
        terms.append((term, weight))
    return lambda restored, clean: torch.stack([weight * term(restored, clean) for term, weight in terms]).sum()


def with_twins(degraded: Tensor) -> Tensor:
    """The batch, then its copy with noise far below one grey level: enough to reorder near-ties, and no more."""
    noise = torch.randn(degraded.shape, generator=torch.Generator().manual_seed(0)).to(degraded)
    return torch.cat([degraded, degraded + 2e-4 * noise])


def unsteadiness(restored: Tensor, twins: Tensor) -> Tensor:
    return rmse(restored, twins, least_square=1e-6)


def misjudgement(odds: Tensor, has_weather: Tensor) -> Tensor:
    """The cross-entropy of the log odds that each picture has weather. A false alarm counts double."""
    return F.binary_cross_entropy_with_logits(odds, has_weather.float(), weight=2 - has_weather.float())
