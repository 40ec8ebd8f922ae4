"""The probes and metrics against scikit-learn: objectives within 0.1%, and accuracies within half a point."""

import numpy as np
import pytest
import torch
from helpers import DATA
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from torch.nn import functional

import tercet
from tercet.augment.mel import LogMel
from tercet.evaluation import metrics, neighbours
from tercet.evaluation.intervals import interval, mean_of, score_interval
from tercet.evaluation.solver import CrossEntropy, Design, SquaredHinge, solve
from tercet.recipes.settings import Sound


@pytest.fixture(scope="module", params=["generated", "esc10"])
def data(request):
    """Training features and labels, then test features and labels."""
    if request.param == "generated":
        rng = np.random.default_rng(0)
        y = rng.integers(10, size=900)
        x = np.maximum((rng.normal(size=(10, 30))[y] + 2 * rng.normal(size=(900, 30))) @ rng.normal(size=(30, 300)), 0)
        x = torch.from_numpy(x / 10).float()
    elif not DATA.is_dir():
        pytest.skip("the sample data is not in ../shared")
    else:  # the mean and spread of each mel band, in each second of each recording
        paths = sorted((DATA / "audio/esc10/audio").iterdir())
        mels = torch.cat([LogMel(Sound())(tercet.read_clip(path, 0, 3).audio.view(3, -1))[:, 0] for path in paths])
        x = torch.cat([mels.mean(2), mels.std(2)], 1)
        y = np.unique([path.stem.split("-")[3] for path in paths], return_inverse=True)[1].repeat(3)
        keep = (mels.std(2).sum(1) > 0.01).numpy()  # silent seconds are identical, and would tie
        x, y = x[keep], y[keep]
    cut = len(x) // 2
    return x[:cut], y[:cut], x[cut:], y[cut:]


def one_hot(y):
    return functional.one_hot(torch.from_numpy(y), 10).bool()


def accuracy(scores, y):
    return 100 * (np.asarray(scores).argmax(1) == y).mean()


def test_svm(data):
    x, y, tests, truth = data
    design, signs, costs = Design(x, torch.ones(len(x)), False), 2.0 * one_hot(y).numpy() - 1, [1e-5, 1e-3, 1e-2, 1]

    def objective(w, b, cost):
        return ((w**2).sum() + (b**2).sum()) / 2 + cost * (np.maximum(0, 1 - signs * (x.numpy() @ w + b)) ** 2).sum()

    for cost, weights in zip(costs, solve(design, SquaredHinge(one_hot(y)), 10, costs), strict=True):
        theirs = LinearSVC(C=cost, dual=False, tol=1e-6).fit(x, y)
        ours = objective(weights[:-1].double().numpy(), weights[-1].double().numpy(), cost)
        assert ours == pytest.approx(objective(theirs.coef_.T, theirs.intercept_, cost), rel=1e-3)
        assert accuracy(design.scores(weights, tests), truth) == pytest.approx(
            100 * theirs.score(tests, truth), abs=0.5
        )


def test_logistic_regression_on_standardised_rows_of_a_larger_table(data):
    x, y, tests, truth = data
    used = torch.cat([torch.ones(len(x)), torch.zeros(len(tests))])
    design, costs = Design(torch.cat([x, tests]), used, True), [1e-4, 1e-2, 1, 10]
    scaler = StandardScaler().fit(x.double())
    z = scaler.transform(x.double())

    def objective(w, b, cost):
        return (w**2).sum() / 2 + cost * sk.log_loss(y, softmax(z @ w + b, axis=1), normalize=False)

    loss = CrossEntropy(one_hot(np.concatenate([y, truth])), False)
    for cost, weights in zip(costs, solve(design, loss, 10, costs), strict=True):
        theirs = LogisticRegression(alpha=1 / cost, tol=1e-8, max_iter=5000).fit(z, y)
        ours = objective(weights[:-1].double().numpy(), weights[-1].double().numpy(), cost)
        assert ours == pytest.approx(objective(theirs.coef_.T, theirs.intercept_, cost), rel=1e-3)
        expected = 100 * theirs.score(scaler.transform(tests.double()), truth)
        assert accuracy(design.scores(weights, tests), truth) == pytest.approx(expected, abs=0.5)


def test_logistic_regression_with_several_labels_is_one_per_class(data):
    x, y, tests, _ = data
    targets = torch.from_numpy(np.stack([y < 5, y % 2 == 0], 1))
    design = Design(x, torch.ones(len(x)), False)
    [weights] = solve(design, CrossEntropy(targets, True), 2, [0.1])
    for ours, target in zip(design.scores(weights, tests).sigmoid().T, targets.T, strict=True):
        theirs = (
            LogisticRegression(alpha=10, tol=1e-8, max_iter=5000).fit(x.double(), target).predict_proba(tests)[:, 1]
        )
        assert ours.numpy() == pytest.approx(theirs, abs=0.02)


@pytest.mark.parametrize(
    ("metric", "weights"), [("cosine", lambda d: np.exp((1 - d) / 0.07)), ("euclidean", "distance")]
)
def test_knn_and_retrieval_in_chunks(data, metric, weights, monkeypatch):
    monkeypatch.setattr(neighbours, "_PAIRS_PER_CHUNK", 20_000)
    x, y, tests, truth = data
    theirs = KNeighborsClassifier(20, weights=weights, metric=metric).fit(x, y).predict_proba(tests)
    ours = neighbours.knn_scores(tests, x, one_hot(y), 20, metric).numpy()
    assert np.abs(ours - theirs).mean() < 1e-4
    assert accuracy(ours, truth) == pytest.approx(accuracy(theirs, truth), abs=0.5)
    nearest = NearestNeighbors(n_neighbors=5, metric=metric).fit(x).kneighbors(tests)[1]
    assert (neighbours.nearest(tests, x, 5, metric)[1].numpy() == nearest).mean() > 0.995


@pytest.mark.parametrize("weighted", [False, True])
def test_metrics(weighted):
    rng = np.random.default_rng(0)
    y, weights = rng.integers(10, size=300), rng.integers(3, size=300) if weighted else np.ones(300)
    scores = torch.from_numpy(rng.normal(size=(300, 10))) + one_hot(y)
    given = {"sample_weight": weights}
    ours = metrics.classification(scores, one_hot(y), False).statistics
    assert {name: float(f(torch.tensor(weights)[None].double())) / 100 for name, f in ours.items()} == pytest.approx(
        {
            "top1": sk.accuracy_score(y, scores.argmax(1), **given),
            "top5": sk.top_k_accuracy_score(y, scores, k=5, **given),
            "mean_per_class": sk.balanced_accuracy_score(y, scores.argmax(1), **given),
        }
    )
    assert metrics.confusion(scores, one_hot(y)).tolist() == sk.confusion_matrix(y, scores.argmax(1)).tolist()
    several, tied = one_hot(y) | one_hot(rng.integers(10, size=300)), scores.round()
    mean_ap = metrics.classification(tied, several, True).statistics["mAP"](torch.tensor(weights)[None].double())
    assert float(mean_ap) / 100 == pytest.approx(sk.average_precision_score(several, tied, **given))


def test_intervals_count_sources_and_not_clips():
    hits = torch.arange(400) % 4 == 0
    margin = 1.96 * (0.25 * 0.75 / 400) ** 0.5
    assert interval(mean_of(hits), range(400)) == pytest.approx([0.25 - margin, 0.25 + margin], abs=0.006)
    repeated = interval(mean_of(hits.repeat_interleave(5)), np.arange(400).repeat(5).tolist())
    assert repeated == pytest.approx(interval(mean_of(hits), range(400)))


def test_an_interval_never_shrinks_to_a_point():
    perfect = score_interval(mean_of(torch.full((40,), 100.0)), range(40))
    assert perfect == pytest.approx([100 * end for end in binomtest(40, 40).proportion_ci(method="wilson")], abs=0.01)
    low, high = score_interval(mean_of(torch.tensor([100.0, 100, 100, 0])), ["one source"] * 4)
    assert low < 20 and high > 95
