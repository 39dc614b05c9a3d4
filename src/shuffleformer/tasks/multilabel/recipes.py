"""A classifier's recipes, with crops that are less likely to cut a labelled thing away."""

from functools import partial

from shuffleformer.tasks.classification import recipes
from shuffleformer.tasks.classification.settings import ClassifierSettings
from shuffleformer.tasks.recipes import Recipe, RecipeInput


def _for_several_labels(recipe: Recipe, config: ClassifierSettings, facts: RecipeInput) -> ClassifierSettings:
    return recipe(config.with_defaults(crop_area=0.7, eval_crop=1, smoothing=0), facts)


RECIPES: dict[str, Recipe] = {name: partial(_for_several_labels, recipe) for name, recipe in recipes.RECIPES.items()}
