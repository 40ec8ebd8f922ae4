import pytest
import yaml

from tercet import TercetError
from tercet.methods import build_method
from tercet.recipes.evaluation import load_evaluation, presets
from tercet.recipes.loading import load_recipe, names, to_yaml


@pytest.mark.parametrize("size", ["tiny", "small", "paper"])
@pytest.mark.parametrize("name", names())
def test_every_preset_loads_and_survives_being_saved(name, size, tmp_path):
    recipe = load_recipe(name, size)
    (tmp_path / "recipe.yaml").write_text(to_yaml(recipe))
    assert load_recipe(tmp_path / "recipe.yaml") == recipe


@pytest.mark.parametrize("size", ["tiny", "small"])
def test_sizes_keep_crisscrosss_loss_and_time_sampling(size):
    def kept(recipe):
        return recipe.method.terms(recipe.modalities), recipe.relaxation, recipe.picture.seconds, recipe.sound.seconds

    assert kept(load_recipe("crisscross", size)) == kept(load_recipe("crisscross", "paper"))


@pytest.mark.parametrize(
    ("name", "batch", "first", "last", "predictor", "larc"),
    [
        ("kinetics-sound", 512, 2e-4, 0, 2e-3, None),
        ("kinetics400", 2048, 2e-4, 1e-4, 2e-3, 0.001),
        ("audioset", 2048, 1e-4, 0, 1e-3, 0.001),
    ],
)
def test_table_s10(name, batch, first, last, predictor, larc):
    recipe = load_recipe(f"crisscross-{name}", auto="tiny")
    o = recipe.optimiser
    assert (recipe.size, recipe.train.batch_size, recipe.train.epochs, o.larc) == ("paper", batch, 100, larc)
    assert [o.lr, o.lr * o.final_lr, o.lr * o.predictor_lr, o.weight_decay] == pytest.approx(
        [first, last, predictor, 1e-4]
    )


def test_a_file_builds_on_a_base_and_set_comes_last(tmp_path):
    (tmp_path / "birds.yaml").write_text("\ufeffbase: CrissCross\nsound: {sample_rate: 48000}\ntrain: {steps: 7}\n")
    recipe = load_recipe(tmp_path / "birds.yaml", "tiny", ["optimiser.lr=3e-4", "pipelines.crisscross.blur=null"])
    assert (recipe.name, recipe.sound.sample_rate, recipe.sound.mels, recipe.optimiser.lr) == ("birds", 48000, 40, 3e-4)
    assert (recipe.train.steps, recipe.train.epochs) == (7, None)
    assert "blur" not in recipe.pipelines["crisscross"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("optimizer.lr=1", "no setting 'optimizer'. Did you mean 'optimiser'"),
        ("sound.sample_rat=1", "no setting 'sound.sample_rat'. Did you mean 'sample_rate'"),
        ("method.asyncronous=no", "no setting 'method.asyncronous'. Did you mean 'asynchronous'"),
        ("pipelines.crisscross.blur.sigm=1", "'pipelines.crisscross.blur.sigm'. Did you mean 'sigma'"),
        ("pipelines.crisscross.gray.p=1", "cannot be 'gray'. Did you mean 'grey'"),
        ("relaxation=mlid", "relaxation cannot be 'mlid'. Did you mean 'mild'"),
        ("picture.augment=[crisscros]", "Did you mean 'crisscross'"),
        ("picture.backbone=r2plusld", "Did you mean 'r2plus1d'"),
        ("optimiser.lr=-1", "optimiser.lr is -1: Input should be greater"),
        ("sound.high_hz=9000", "at most half of sample_rate"),
        ("optimiser.lr", "Write KEY=VALUE"),
    ],
)
def test_mistakes_name_their_cause(setting, message):
    with pytest.raises(TercetError, match=message):
        build_method(load_recipe("crisscross", "tiny", [setting]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("base: crisscros", "Did you mean 'crisscross'"),
        ("base: mine.yaml", "its own base"),
        ("seed: 1", "names no method"),
        ("- a", "key: value"),
        ("base: crisscross\ntrain: {steps: 1}\ntrain: {batch_size: 4}", "'train' is given twice"),
        ("base: !!python/object/apply:os.getcwd []", "Cannot read"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(TercetError, match=message):
        load_recipe(tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    ("preset", "protocol"), [(n, p) for n, parts in presets().items() for p in parts if p != "all"]
)
def test_every_evaluation_preset_applies(preset, protocol):
    settings = load_evaluation(protocol, preset, [])
    fed = yaml.safe_load(to_yaml(settings.applied_to(load_recipe("crisscross", "paper"))))
    assert fed["picture"] | settings.picture == fed["picture"]
