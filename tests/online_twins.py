"""The online baselines as their equations read, with lists, loops and autograd.

Each takes unit prototypes (C × D) and a stream (samples × views × D), and yields each sample's logits.
"""

import math

import torch
from torch.nn.functional import cross_entropy, normalize
from twins import entropy_of


def select(text, views):
    return views[entropy_of((100 * views @ text.T).softmax(1)).argsort()[: max(len(views) // 10, 1)]]


def pool(text, views):
    """f, z, p, h and ŷ"""
    chosen = select(text, views)
    z, p = (100 * chosen @ text.T).mean(0), (100 * chosen @ text.T).softmax(1).mean(0)
    return chosen.mean(0), z, p, entropy_of(p), int(z.argmax())


def offer(store, capacity, entry):
    """An entry starts with its entropy."""
    store[:] = sorted([*store, entry], key=lambda held: held[0])[:capacity]
    return any(held is entry for held in store)


def phi(beta, similarity):
    return torch.exp(-beta * (1 - similarity))


def gaussian_scores(f, means, precision):
    return torch.stack([f @ precision @ mean - mean @ precision @ mean / 2 for mean in means])


def residuals_of(stores, means):
    return torch.stack([entry[1] - mean for store, mean in zip(stores, means, strict=True) for entry in store])


def ridge_precision(covariance, n):
    d = len(covariance)
    return d * torch.linalg.pinv((n - 1) * covariance + covariance.trace() * torch.eye(d).to(covariance))


def tda(text, stream, alpha, beta, extra=None, pooled=True, recent=False):
    """With `extra`, BoostAdapter."""
    positive, negative = [[] for _ in text], [[] for _ in text]
    for views in stream:
        f, z, p, h, y = pool(text, views if pooled else views[:1])
        offer(positive[y], 3, (h, f))
        if 0.2 < h / math.log2(len(text)) < 0.5:
            if recent:
                negative[y] = [*negative[y], (h, f, p)][-2:]
            else:
                offer(negative[y], 2, (h, f, p))
        voters = [list(store) for store in positive]
        for view in select(text, views) if extra is not None and len(views) > 1 else []:
            *_, view_h, view_y = pool(text, view[None])
            offer(voters[view_y], 3 + extra, (view_h, view))
        for c, store in enumerate(voters):
            z[c] += alpha * sum(phi(beta, f @ key) for _, key in store)
        for _, key, probabilities in (entry for store in negative for entry in store):
            z -= 0.117 * phi(1, f @ key) * (probabilities > 0.03)
        yield z


def dpe_logits(x, text, image, present, alpha, beta):
    return (100 * text @ x).index_add(0, present, alpha * phi(beta, image @ x))


def dpe(text, stream, alpha, beta, lr, alignment, pooled=False):
    stores, m = [[] for _ in text], 0
    for views in stream:
        f, _, _, h, y = pool(normalize(text), views)
        offer(stores[y], 3, (h, f))
        present = torch.tensor([c for c, store in enumerate(stores) if store])
        image = torch.stack([sum(key for _, key in store) / len(store) for store in stores if store])
        a, b = (torch.zeros_like(each, requires_grad=True) for each in (text, image))
        t, v = normalize(text + a), normalize(image + b)
        loss = entropy_of(dpe_logits(f, t, v, present, alpha, beta).softmax(0))
        (loss + alignment * cross_entropy(100 * v @ t[present].T, torch.arange(len(v)))).backward()
        torch.optim.AdamW([a, b], lr=lr, eps=1e-3, weight_decay=0.1).step()
        t, v = normalize(text + a).detach(), normalize(image + b).detach()
        logits = dpe_logits(pool(t, views)[0] if pooled else views[0], t, v, present, alpha, beta)
        if entropy_of(logits.softmax(0)) / math.log2(len(text)) < 0.1:
            m += 1
            text = (m * text + t) / (m + 1)
        yield logits


def dota(text, stream, epsilon, eta, rho, exact=True):
    identity = torch.eye(text.shape[1]).to(text)
    means, masses, covariances = torch.full_like(text, 0.001), [1.0] * len(text), [0.002 * identity] * len(text)
    precision, shared = identity / 0.002, 0 * identity
    for views in stream:
        chosen, (f, z, *_) = select(text, views), pool(text, views)
        yield z + min(rho * sum(masses) / len(text) / len(chosen), eta) * gaussian_scores(f, means, precision)
        new = 0
        for c, p in enumerate((100 * chosen @ text.T).softmax(1).T):
            scatter = sum(w * torch.outer(x - means[c], x - means[c]) for w, x in zip(p, chosen, strict=True))
            covariances[c] = (masses[c] * covariances[c] + scatter) / (masses[c] + p.sum())
            means[c] = (masses[c] * means[c] + p @ chosen) / (masses[c] + p.sum())
            masses[c] += p.sum()
            new += scatter / masses[c]
        total, initial = sum(covariances), sum(0.002 / mass for mass in masses) * identity
        if not exact:  # the earlier samples' part is rescaled as a whole, to the trace that it should have
            shared = new + shared / shared.trace().clamp(min=1e-30) * (total - initial - new).trace()
            total = initial + shared
        precision = torch.inverse((1 - epsilon) * total / len(text) + epsilon * identity)


def bca(text, stream, tau_1=0.3, n_1=30000, tau_2=0.3, n_2=10):
    centres, prior, a, b = text.clone(), torch.eye(len(text)).to(text), [n_1] * len(text), [n_2] * len(text)
    for views in stream:
        f, z, *_ = pool(centres, views)
        q = z.softmax(0) @ prior
        j = int(q.argmax())
        if q[j] > tau_1:
            centres[j], a[j] = normalize(a[j] * centres[j] + f, dim=0), a[j] + 1
        if q[j] > tau_2:
            prior[j], b[j] = (b[j] * prior[j] + q) / (b[j] + 1), b[j] + 1
        yield q.log()


def adapt(text, stream, s, capacity=16, stale=True):
    banks, means = [[] for _ in text], text.clone()
    for views in stream:
        f, z, p, h, y = pool(text, views)
        accepted = offer(banks[y], capacity, (h, f, p[y]))
        n = sum(map(len, banks))
        if accepted:
            entries = [*banks[y], (h, f, p[y])]
            means[y] = 0.9 * sum(w * x for _, x, w in entries) / sum(w for *_, w in entries) + 0.1 * text[y]
            covariance = residuals_of(banks, means).T.cov() if n > 1 else torch.eye(len(f)).to(f)
            precision = ridge_precision(covariance, n)
        if accepted or not stale:
            vote = f.new_tensor([sum(w * (f @ x) for _, x, w in bank) for bank in banks])
        e = gaussian_scores(f, means, precision) / s + vote / (2 * n)
        yield z * torch.exp(e - e.max())


def dmn(text, stream, alpha=1.0, capacity=50):
    memories = [[] for _ in text]
    for views in stream:
        f, (_, _, p, h, _) = views[0], pool(text, views)
        offer(memories[p.argmax()], capacity, (h, f))
        held = [[t, *(x for _, x in memory)] for t, memory in zip(text, memories, strict=True)]
        read = normalize(torch.stack([sum(phi(5.5, f @ x) * x for x in each) for each in held]))
        yield ((100 * text @ f).softmax(0) + alpha * (100 * read @ f).softmax(0)).log()


def onzeta(text, stream, horizon, alpha=1.0):
    proxies, rho = text, text.new_zeros(len(text))
    for i, (f,) in enumerate(stream, 1):
        q = (100 * text @ f).softmax(0) * rho.exp()
        q, v, b = q / q.sum(), (proxies @ f / 0.04).softmax(0), 0.8 * math.sqrt(min(i, horizon) / horizon)
        yield (b * v + (1 - b) * q).log()
        rho = (rho - 20 / math.sqrt(i) * (q - alpha / len(text))).clamp(min=0)
        proxies = normalize(proxies - 0.5 / (0.04 * math.sqrt(i)) * torch.outer(v - q, f))


def ecalp(text, stream):
    count, carried = len(text), text.new_zeros(0, len(text))
    for step in range(len(stream)):
        images = stream[[*range(step + 1), step]].mean(1)
        older_first = normalize(text.var(0) * images) @ normalize(images).T
        similarity = older_first.triu() + older_first.triu(1).T
        similarity[-1] = similarity[-2]  # the copy ties exactly, and so comes after its original
        similarity[:, -1] = similarity[:, -2]
        links = text.new_zeros(count + len(images), count + len(images))
        for i, (to_images, to_classes) in enumerate(zip(similarity, images @ text.T, strict=True)):
            for values, k, offset in (to_images, 8, count), (to_classes, 3, 0):
                nearest = values.argsort(descending=True, stable=True)[:k]
                links[count + i, offset + nearest] = values[nearest] ** 10
        weights = links + links.T
        scales = torch.diag(1 / (weights.sum(1).sqrt() + 1e-6))
        labels = torch.cat([torch.eye(count).to(text), carried, text.new_zeros(2, count)])
        for _ in range(3):
            labels[count:] = (scales @ weights @ scales @ labels)[count:]
        real = labels[count:-1]
        carried = real * (real == real.amax(1, keepdim=True)) / 5
        yield 1e4 * labels[-1]


def oga(text, stream, capacity=8, shrunk=True):
    stores, means, d = [[] for _ in text], text.clone(), text.shape[1]
    precision = d * torch.eye(d).to(text)
    for views in stream:
        f, z, _, h, y = pool(text, views)
        offer(stores[y], capacity, (h, f))
        if len(stores[y]) >= 2:
            means[y] = sum(x for _, x in stores[y]) / (capacity if shrunk else len(stores[y]))
        if max(map(len, stores)) >= 3:
            n, covariance = sum(map(len, stores)), residuals_of(stores, means).T.cov()
            precision = ridge_precision(covariance, n) if n <= 4 * d else torch.linalg.pinv(covariance)
        yield z + 0.05 * gaussian_scores(f, means, precision)
