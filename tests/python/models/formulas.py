"""The models in float64 NumPy, from a checkpoint's own tensors: one sequence, unabsorbed, with no cache."""

import numpy as np

from models.published import is_kda
from support import softmax


class Weights:
    def __init__(self, tensors, prefix=""):
        self.tensors, self.prefix = tensors, prefix

    def under(self, *names):
        """The part with whichever of these names there is, or None."""
        for name in names:
            if any(key.startswith(f"{self.prefix}{name}.") for key in self.tensors):
                return Weights(self.tensors, f"{self.prefix}{name}.")
        return None

    def __getitem__(self, name):
        w, scale = (
            self.tensors[self.prefix + name].double(),
            self.tensors.get(f"{self.prefix}{name}_scale_inv"),
        )
        if scale is None:
            return w.numpy()
        return w.numpy() * np.kron(scale.double().numpy(), np.ones((128, 128)))[: len(w), : w.shape[1]]

    def apply(self, x, *names):
        return x @ self.under(*names)["weight"].T


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rms(x, w, name, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w[f"{name}.weight"]


def rotation(config, positions):
    """e^(i angle) [T, pairs], and the factor on the softmax's scale."""
    size = config["qk_rope_head_dim"]
    theta, pairs = config.get("rope_parameters", config).get("rope_theta"), np.arange(size // 2)
    if theta is None:
        return np.ones((len(positions), size // 2), complex), 1
    speed, sharpen, yarn = theta ** (-2 * pairs / size), 1, config.get("rope_scaling")
    if yarn:
        turns = yarn["original_max_position_embeddings"] / (2 * np.pi * np.array([32, 1]))
        fast, slow = size * np.log(turns) / (2 * np.log(theta))
        ramp = np.clip((pairs - np.floor(fast)) / (np.ceil(slow) - np.floor(fast)), 0, 1)
        speed, sharpen = speed * (1 - ramp + ramp / yarn["factor"]), (1 + 0.1 * np.log(yarn["factor"])) ** 2
    return np.exp(1j * positions[:, None] * speed), sharpen


def rotate(x, by, interleaved=True):
    """Rotates the first channels of x [T, heads, D], and leaves them in an order that q and k share."""
    n = by.shape[1]
    a, b = (x[..., 0 : 2 * n : 2], x[..., 1 : 2 * n : 2]) if interleaved else (x[..., :n], x[..., n : 2 * n])
    z = (a + 1j * b) * by[:, None]
    return np.concatenate([z.real, z.imag, x[..., 2 * n :]], -1)


def chosen_keys(config, w, x, q_latent, by):
    interleaved = config.get("indexer_rope_interleave", False)
    q = rotate(w.apply(q_latent, "wq_b").reshape(len(x), config["index_n_heads"], -1), by, interleaved)
    k = w.apply(x, "wk")
    k = rotate((rms(k - k.mean(-1, keepdims=True), w, "k_norm") + w["k_norm.bias"])[:, None], by, interleaved)
    scores = np.einsum("th,ths->ts", w.apply(x, "weights_proj"), np.maximum(q @ k[:, 0].T, 0))
    visible = np.zeros(scores.shape, bool)
    for t, row in enumerate(scores):
        visible[t, np.argsort(-row[: t + 1], kind="stable")[: config["index_topk"]]] = True
    return visible


def mla(config, w, x, positions, visible):
    heads, plain, rank = config["num_attention_heads"], config["qk_nope_head_dim"], config["kv_lora_rank"]
    by, sharpen = rotation(config, positions)
    eps = 1e-6 if config["model_type"] == "kimi_linear" else config["rms_norm_eps"]
    q_latent = rms(w.apply(x, "q_a_proj"), w, "q_a_layernorm", eps) if config["q_lora_rank"] else x
    q = w.apply(q_latent, "q_b_proj", "q_proj").reshape(len(x), heads, -1)
    row = w.apply(x, "kv_a_proj_with_mqa")
    kv = w.apply(rms(row[:, :rank], w, "kv_a_layernorm", eps), "kv_b_proj").reshape(len(x), heads, -1)
    z = np.einsum("thd,shd->hts", q[..., :plain], kv[..., :plain])
    z += np.einsum("thd,sd->hts", rotate(q[..., plain:], by), rotate(row[:, None, rank:], by)[:, 0])
    if w.under("indexer"):
        visible = chosen_keys(config, w.under("indexer"), x, q_latent, by)
    p = softmax(np.where(visible, z * sharpen / np.sqrt(q.shape[-1]), -np.inf))
    o = np.einsum("hts,shv->thv", p, kv[..., plain:])
    if w.under("g_proj"):
        o = o * sigmoid(w.apply(x, "g_proj"))[..., None]
    return w.apply(o.reshape(len(x), -1), "o_proj", "dense"), visible


def kda(config, w, x):
    def by_head(y):
        return y.reshape(len(x), config["num_attention_heads"], -1)

    def convolved(name):
        p, taps = np.pad(w.apply(x, f"{name}_proj"), ((3, 0), (0, 0))), w[f"{name}_conv1d.weight"][:, 0]
        y = sum(taps[:, j] * p[j : j + len(x)] for j in range(4))
        return by_head(y * sigmoid(y))

    def gate(name):
        low = w.apply(x, f"{name}_a_proj") if w.under(f"{name}_a_proj") else x
        return w.apply(low, f"{name}_b_proj", f"{name}_proj")

    q, k, v = map(convolved, "qkv")
    q, k = (y / np.sqrt((y * y).sum(-1, keepdims=True) + 1e-6) for y in (q, k))
    f, rate = by_head(gate("f") + w["dt_bias"]), np.exp(w["A_log"]).reshape(-1, 1)
    bound = config.get("kda_lower_bound")
    g = bound * sigmoid(rate * f) if bound else -rate * np.logaddexp(0, f)
    beta, state, o = sigmoid(w.apply(x, "b_proj")), np.zeros((*k.shape[1:], v.shape[2])), np.empty_like(v)
    for t in range(len(x)):
        state *= np.exp(g[t])[..., None]
        state += np.einsum("h,hk,hv->hkv", beta[t], k[t], v[t] - np.einsum("hk,hkv->hv", k[t], state))
        o[t] = np.einsum("hk,hkv->hv", q[t], state) / np.sqrt(q.shape[-1])
    o = rms(o, w, "o_norm", config["rms_norm_eps"]) * sigmoid(by_head(gate("g")))
    return w.apply(o.reshape(len(x), -1), "o_proj")


def mlp(w, x, limit=np.inf):
    gate, up = w.apply(x, "gate_proj", "w1"), w.apply(x, "up_proj", "w3")
    return w.apply(np.minimum(gate * sigmoid(gate), limit) * np.clip(up, -limit, limit), "down_proj", "w2")


def moe(config, w, x, layer):
    def limit(key):
        return dict(enumerate(config.get(f"{key}_swiglu_limit_list") or [])).get(layer) or np.inf

    s = sigmoid(w.apply(x, "gate"))
    biased = s + w["gate.expert_bias" if "layer_group_size" in config else "gate.e_score_correction_bias"]
    groups = biased.reshape(len(x), config.get("n_group") or config["num_expert_group"], -1)
    merit = np.sort(groups)[..., -2:].sum(-1)
    kept = merit >= np.sort(merit)[:, -config["topk_group"], None]
    biased = np.where(kept[..., None], groups, -np.inf).reshape(s.shape)
    count = config.get("num_experts_per_tok") or config["num_experts_per_token"]
    s = s * (biased >= np.sort(biased)[:, -count, None])
    s *= config["routed_scaling_factor"] / s.sum(-1, keepdims=True)
    routed = sum(s[:, e, None] * mlp(w.under(f"experts.{e}"), x, limit("expert")) for e in range(s.shape[1]))
    return routed + mlp(w.under("shared_experts"), x, limit("share_expert"))


def logits(config, tensors, ids, positions=None):
    model, eps = Weights(tensors, "model."), config["rms_norm_eps"]
    positions = np.arange(len(ids)) if positions is None else np.asarray(positions)
    h, visible = model.under("embed_tokens", "word_embeddings")["weight"][ids.tolist()], np.tri(len(ids)) > 0
    for layer in range(config["num_hidden_layers"]):
        w = model.under(f"layers.{layer}")
        x, attention = rms(h, w, "input_layernorm", eps), w.under("self_attn", "attention")
        if is_kda(config, layer):
            y = kda(config, attention, x)
        else:
            y, visible = mla(config, attention, x, positions, visible)
        h = h + y
        x, ffn = rms(h, w, "post_attention_layernorm", eps), w.under("mlp", "block_sparse_moe")
        h = h + (mlp(ffn, x) if layer < config["first_k_dense_replace"] else moe(config, ffn, x, layer))
    return Weights(tensors).apply(rms(h, model, "norm", eps), "lm_head")
