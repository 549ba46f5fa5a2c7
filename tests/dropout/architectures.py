"""Tiny architectures from four libraries, each with an input."""

import math
from functools import partial

import timm
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional as F


class Gpt(nn.Module):
    """One block in the manner of nanoGPT. With `fused`, its attention layer is never called."""

    def __init__(self, fused):
        super().__init__()
        self.fused, self.dropout = fused, 0.25
        self.embed, self.qkv, self.out = nn.Embedding(20, 16), nn.Linear(16, 48), nn.Linear(16, 16)
        self.attn_dropout, self.resid_dropout = nn.Dropout(self.dropout), nn.Dropout(self.dropout)

    def forward(self, tokens):
        x = self.embed(tokens)
        q, k, v = (part.unflatten(2, (2, 8)).transpose(1, 2) for part in self.qkv(x).chunk(3, 2))
        if self.fused:
            y = F.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout if self.training else 0, is_causal=True)
        else:
            future = torch.ones(x.size(1), x.size(1)).triu(1) == 1
            y = self.attn_dropout((q @ k.mT / math.sqrt(8)).masked_fill(future, -math.inf).softmax(-1)) @ v
        return x + self.resid_dropout(self.out(y.transpose(1, 2).flatten(2)))


class Translator(nn.Transformer):
    def forward(self, x):
        return super().forward(x, x, tgt_mask=self.generate_square_subsequent_mask(len(x)))


def hugging_face(name, **options):
    sizes = {"vocab_size": 20, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **sizes | options))


def torchvision_vit():
    model = torchvision.models.VisionTransformer(32, 8, 2, 2, 16, 16, attention_dropout=0.25)
    nn.init.normal_(model.heads.head.weight)
    return model


def torchvision_convnext():
    stages = [torchvision.models.convnext.CNBlockConfig(8, None, 3)]
    return torchvision.models.ConvNeXt(stages, stochastic_depth_prob=0.5, layer_scale=1)


def torchvision_efficientnet():
    stages = [torchvision.models.efficientnet.MBConvConfig(1, 3, 1, 8, 8, 3)]
    return torchvision.models.EfficientNet(stages, dropout=0.25)


def torchvision_swin():
    return torchvision.models.SwinTransformer([4, 4], 8, [2], [2], [4, 4], attention_dropout=0.25)


def timm_model(name, **options):
    return partial(timm.create_model, name, num_classes=4, **options)


def text(name, **options):
    return partial(hugging_face, name, **options), "tokens"


SMALL = {"intermediate_size": 16}
BART = {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
VIT = {"img_size": 32, "patch_size": 8, "depth": 2}
SWIN = {"img_size": 32, "embed_dim": 8, "depths": (2,), "num_heads": (2,), "window_size": 4}
ARCHITECTURES = {
    "hand-written GPT": (partial(Gpt, fused=False), "tokens"),
    "hand-written GPT, fused": (partial(Gpt, fused=True), "tokens"),
    "torch Transformer": (partial(Translator, 16, 2, 1, 1, 16), "vectors"),
    "torch LSTM": (partial(nn.LSTM, 16, 8, 2, dropout=0.25), "vectors"),
    "torch GRU": (partial(nn.GRU, 16, 8, 2, dropout=0.25), "vectors"),
    "torchvision ViT": (torchvision_vit, "images"),
    "torchvision Swin": (torchvision_swin, "images"),
    "torchvision ConvNeXt": (torchvision_convnext, "images"),
    "torchvision EfficientNet": (torchvision_efficientnet, "images"),
    "timm ViT": (timm_model("test_vit", attn_drop_rate=0.25, **VIT), "images"),
    "timm ViT, stochastic depth": (timm_model("test_vit", drop_path_rate=0.5, **VIT), "images"),
    "timm Swin": (timm_model("swin_tiny_patch4_window7_224", attn_drop_rate=0.25, **SWIN), "images"),
    "timm ResNet": (timm_model("test_resnet", drop_rate=0.25), "images"),
    "timm EfficientNet": (timm_model("test_efficientnet", drop_rate=0.25, drop_path_rate=0.5), "images"),
    "timm ConvNeXt": (timm_model("test_convnext", drop_path_rate=0.5, ls_init_value=1), "images"),
    "BERT": text("bert", **SMALL),
    "BERT, eager": text("bert", attn_implementation="eager", **SMALL),
    "GPT-2": text("gpt2", bos_token_id=0, eos_token_id=0),
    "Llama": text("llama", attention_dropout=0.25, **SMALL),
    "Falcon": text("falcon", hidden_dropout=0.25, attention_dropout=0.25),
    "Persimmon": text("persimmon", attention_dropout=0.25, **SMALL),
    "Data2Vec": text("data2vec-text", **SMALL),
    "DeBERTa": text("deberta-v2", **SMALL),
    "DistilBERT": text("distilbert", hidden_dim=16),
}
# With the modules whose own randomness is left over.
PARTLY_COVERED = {
    "patch dropout": (
        timm_model("test_vit", patch_drop_rate=0.5, drop_rate=0.25, **VIT),
        "images",
        ["patch_drop"],
    ),
    "DropBlock": (lambda: nn.Sequential(nn.Dropout(), torchvision.ops.DropBlock2d(0.25, 3)), "images", ["1"]),
    "BART's LayerDrop": (*text("bart", encoder_layerdrop=0.01, **BART), ["encoder"]),
}


def built(make, inputs):
    torch.manual_seed(0)
    given = {
        "tokens": torch.randint(3, 20, (8, 12)),
        "vectors": torch.rand(6, 8, 16),
        "images": torch.rand(8, 3, 32, 32),
    }
    return make().train(), given[inputs]
