"""The oracles of ai.onnx.ml allow scikit-learn's own predictions, on models from skl2onnx."""

import numpy as np
import pytest
from helpers import expected
from skl2onnx import to_onnx
from sklearn import base, ensemble, impute, linear_model, preprocessing, svm, tree

from opdiff import Case
from opdiff.core.expectation import example_of, unspecified_elements
from opdiff.core.verdict import Verdict
from opdiff.judge.compare import compare

FEW = {"n_estimators": 4, "max_depth": 3, "random_state": 0}
_RNG = np.random.default_rng(0)
TRAINING, UNSEEN = (_RNG.normal(1, 2, (rows, 4)).astype(np.float32) for rows in (60, 25))
TARGETS = TRAINING @ _RNG.normal(size=(4, 3)) + _RNG.normal(size=(60, 3))
LABELS = {
    "two classes": (TARGETS[:, 0] > np.median(TARGETS[:, 0])).astype(np.int64),
    "three classes": (TARGETS - TARGETS.mean(0)).argmax(1) * 10,
    "named classes": np.array(["c", "a", "b"])[(TARGETS - TARGETS.mean(0)).argmax(1)],
}


def assert_allowed(estimator, op, x, *predictions):
    """By the oracle of the model's node of this operator."""
    model = to_onnx(estimator, x, target_opset={"": 18, "ai.onnx.ml": 3})
    (step,) = (step for step in expected(Case(model, ((x,),))).steps if step.op.name == op)
    for allowed, got in zip(step.outputs, predictions, strict=True):
        like, free = example_of(allowed), unspecified_elements(allowed)
        assert free is None or free.mean() <= 0.5
        comparison = compare(allowed, got.astype(like.dtype).reshape(like.shape))
        assert comparison.verdict is Verdict.AGREE, (like, got)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    ("op", "estimator"),
    [
        ("TreeEnsembleClassifier", tree.DecisionTreeClassifier(max_depth=4, random_state=0)),
        ("TreeEnsembleClassifier", ensemble.RandomForestClassifier(**FEW)),
        ("TreeEnsembleClassifier", ensemble.GradientBoostingClassifier(**FEW)),
        ("LinearClassifier", linear_model.LogisticRegression()),
    ],
    ids=lambda value: "" if isinstance(value, str) else type(value).__name__,
)
def test_classes_and_their_probabilities(op, estimator, labels):
    fitted = base.clone(estimator).fit(TRAINING, LABELS[labels])
    x = UNSEEN.astype(np.float64)
    assert_allowed(fitted, op, UNSEEN, fitted.predict(x), fitted.predict_proba(x))


@pytest.mark.filterwarnings("ignore:Attribute `prob[AB]_`")  # which skl2onnx reads
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
def test_support_vector_classes_and_their_scores(kernel, labels):
    fitted = svm.SVC(kernel=kernel, gamma=0.125, coef0=0.5, decision_function_shape="ovo")
    scores = fitted.fit(TRAINING, LABELS[labels]).decision_function(UNSEEN)
    scores = np.stack([-scores, scores], 1) if scores.ndim == 1 else scores
    assert_allowed(fitted, "SVMClassifier", UNSEEN, fitted.predict(UNSEEN), scores)


@pytest.mark.parametrize(
    ("op", "estimator", "targets"),
    [
        ("TreeEnsembleRegressor", ensemble.RandomForestRegressor(**FEW), TARGETS[:, 0]),
        ("TreeEnsembleRegressor", ensemble.ExtraTreesRegressor(**FEW), TARGETS),
        ("TreeEnsembleRegressor", ensemble.GradientBoostingRegressor(**FEW), TARGETS[:, 0]),
        ("LinearRegressor", linear_model.LinearRegression(), TARGETS[:, 0]),
        ("LinearRegressor", linear_model.Ridge(), TARGETS),
        *(
            ("SVMRegressor", svm.SVR(kernel=kernel, gamma=0.125, coef0=0.5), TARGETS[:, 0])
            for kernel in ("linear", "poly", "rbf", "sigmoid")
        ),
    ],
)
def test_regressions(op, estimator, targets):
    fitted = base.clone(estimator).fit(TRAINING, targets)
    assert_allowed(fitted, op, UNSEEN, fitted.predict(UNSEEN.astype(np.float64)))


@pytest.mark.parametrize(
    ("op", "transformer"),
    [
        ("Scaler", preprocessing.StandardScaler()),
        ("Scaler", preprocessing.RobustScaler()),
        ("Scaler", preprocessing.MaxAbsScaler()),
        ("Binarizer", preprocessing.Binarizer(threshold=float(UNSEEN[0, 0]))),
        *(("Normalizer", preprocessing.Normalizer(norm)) for norm in ("l1", "l2")),
    ],
)
def test_transforms(op, transformer):
    fitted = base.clone(transformer).fit(TRAINING)
    if hasattr(fitted, "mean_"):  # the model holds it in float32, and x - mean may cancel
        fitted.mean_ = fitted.mean_.astype(np.float32)
    assert_allowed(fitted, op, UNSEEN, fitted.transform(UNSEEN.astype(np.float64)))


@pytest.mark.parametrize("missing", [np.nan, -1.0])
def test_imputer(missing):
    training, x = (np.where(each < 0, np.float32(missing), each) for each in (TRAINING, UNSEEN))
    fitted = impute.SimpleImputer(missing_values=missing, strategy="median").fit(training)
    assert_allowed(fitted, "Imputer", x, fitted.transform(x))


@pytest.mark.parametrize("labels", LABELS)
def test_encoders(labels):
    known = LABELS[labels] if labels != "named classes" else LABELS[labels].astype(object)
    fitted = preprocessing.LabelEncoder().fit(known)
    assert_allowed(fitted, "LabelEncoder", known, fitted.transform(known))
    column = known[:, None]
    fitted = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    fitted.fit(column[known != known[0]])
    assert_allowed(fitted, "OneHotEncoder", column, fitted.transform(column))
