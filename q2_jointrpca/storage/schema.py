"""The stored format. docs/formats.md describes each value.

The keys name the entries of ``header.json`` and the files, independently of the classes' names.
A new field needs a default that describes what earlier releases did; any other change needs a
higher VERSION and a step in migrations.py.
"""

from .serializers import (
    ArraySerializer,
    Field,
    FrameSerializer,
    IndexSerializer,
    OptionalSerializer,
    RecordSerializer,
    Serializer,
    SparseSerializer,
    TupleSerializer,
)

VERSION = 3

VALUE = Serializer()
VALUES = TupleSerializer(VALUE)
ARRAY = ArraySerializer()
ARRAYS = TupleSerializer(ARRAY)
IDS = IndexSerializer()
FRAME = FrameSerializer()
OPTIONAL_ARRAY = OptionalSerializer(ARRAY)
OPTIONAL_FRAME = OptionalSerializer(FRAME)
# Fields that were added after the first release, and are None in earlier headers.
ADDED_VALUE = Field(VALUE, default=None)
ADDED_ARRAY = Field(OPTIONAL_ARRAY, default=None)

DROPPED_IDS = TupleSerializer(RecordSerializer(axis=VALUE, reason=VALUE, ids=IDS))
WARNINGS = TupleSerializer(RecordSerializer(code=VALUE, values=VALUE))
DESIGN_SUMMARY = Field(OptionalSerializer(RecordSerializer(rows=VALUE, notes=VALUES)), default=None)
ZERO_REPLACEMENT = Field(
    OptionalSerializer(
        RecordSerializer(kind=VALUE, share=VALUE, floor=VALUE, feature_floors=OPTIONAL_FRAME)
    ),
    default=None,
)

TABLE = RecordSerializer(
    values=SparseSerializer(),
    feature_ids=IDS,
    sample_ids=IDS,
    name=VALUE,
    name_is_stated=VALUE,
    transform=VALUE,
    transform_is_stated=Field(VALUE, default=False),
    pseudocount=VALUE,
    weight=VALUE,
    annotations=OPTIONAL_FRAME,
    dropped=DROPPED_IDS,
    cohorts=Field(TupleSerializer(RecordSerializer(name=VALUE, sample_ids=IDS)), default=[]),
    zero_replacement=ZERO_REPLACEMENT,
    original_values=Field(OptionalSerializer(SparseSerializer()), default=None),
)

CROSS_VALIDATION = RecordSerializer(
    errors=FRAME,
    spectrum=OPTIONAL_FRAME,
    kept_whole=ADDED_VALUE,
    design=DESIGN_SUMMARY,
)

JOINT_SETTINGS = RecordSerializer(
    n_components=VALUE,
    min_sample_count=VALUE,
    min_feature_count=VALUE,
    min_feature_frequency=VALUE,
    max_iterations=VALUE,
    tolerance=VALUE,
    train_test_column=VALUE,
    solver=VALUE,
    weighting=VALUE,
    covariates=VALUES,
    adjust_for_depth=VALUE,
    subject_column=VALUE,
    time_column=VALUE,
    ordinate=VALUE,
    use_presence=VALUE,
    whiten=VALUE,
    random_seed=VALUE,
    zeros=Field(VALUE, default="missing"),
    find_subjects=Field(VALUE, default=True),
    numeric_columns=Field(VALUES, default=[]),
    min_components=Field(VALUE, default=1),
)
OMIC = RecordSerializer(
    name=VALUE,
    feature_ids=IDS,
    recipe=RecordSerializer(
        transform=VALUE, pseudocount=VALUE, centres=OPTIONAL_ARRAY, scales=OPTIONAL_ARRAY
    ),
    weight=VALUE,
    annotations=OPTIONAL_FRAME,
    dropped=DROPPED_IDS,
    detection_trend=OPTIONAL_ARRAY,
    censoring=Field(
        OptionalSerializer(RecordSerializer(dropout_rate=VALUE, strides=OPTIONAL_ARRAY)),
        default=None,
    ),
    replaced_share=ADDED_VALUE,
    zero_replacement=ZERO_REPLACEMENT,
    partly_measured=ADDED_ARRAY,
)
TERM = RecordSerializer(
    name=VALUE,
    kind=VALUE,
    levels=VALUES,
    knots=VALUES,
    centres=VALUES,
    scales=VALUES,
    has_dates=Field(VALUE, default=False),
)
ENCODING = RecordSerializer(
    settings=JOINT_SETTINGS, omics=TupleSerializer(OMIC), terms=TupleSerializer(TERM)
)
SAMPLE_FIT = RecordSerializer(scores=ARRAY, omic_scores=ARRAY, counts=ARRAY, depths=ARRAY)
LATENT_SPACE = RecordSerializer(
    rows=ARRAYS,
    posterior=RecordSerializer(moments=ARRAYS, precisions=ARRAY, width=VALUE, noise=ADDED_ARRAY),
    axes=RecordSerializer(
        centre=ARRAY,
        mixing=ARRAY,
        singular_values=ARRAY,
        slopes=ADDED_ARRAY,
    ),
    calibration=OptionalSerializer(
        RecordSerializer(directions=ARRAYS, projections=ARRAY, scores=ARRAY)
    ),
)
OMIC_FIT = RecordSerializer(
    loadings=ARRAY,
    loading_errors=ARRAY,
    coefficients=ARRAY,
    counts=ARRAY,
    residual_variances=ARRAY,
    r_squared=ARRAY,
    shares=ARRAY,
)
CROSS_FIT = RecordSerializer(ratios=ARRAY, accuracy_errors=ARRAY, profiles=ARRAYS)
CHECKS = RecordSerializer(
    reads=ARRAY,
    cross_fit=OptionalSerializer(CROSS_FIT),
    spectrum=OPTIONAL_FRAME,
    baseline_error=VALUE,
    influence=OPTIONAL_ARRAY,
)
JOINT_MODEL = RecordSerializer(
    design=Field(ENCODING, attribute="encoding"),
    sample_ids=IDS,
    n_train=VALUE,
    placement=Field(SAMPLE_FIT, attribute="sample_fit"),
    metadata=FRAME,
    known=Field(ARRAY, attribute="design_matrix"),
    projector=Field(LATENT_SPACE, attribute="latent_space"),
    omic_fits=TupleSerializer(OMIC_FIT),
    proportions=ARRAY,
    convergence=RecordSerializer(iterations=VALUE, converged=VALUE, change=VALUE),
    cautions=WARNINGS,
    ratio_sums=ARRAY,
    cross_validation=OptionalSerializer(CROSS_VALIDATION),
    accuracy=ARRAY,
    uncertainty=OptionalSerializer(
        RecordSerializer(
            errors=ARRAY,
            top_frequencies=ARRAY,
            correlation_factors=ARRAY,
            means=ADDED_ARRAY,
            freedom=ADDED_VALUE,
        )
    ),
    checks=Field(OptionalSerializer(CHECKS), default=None),
    subject_source=ADDED_VALUE,
    searched_columns=Field(VALUES, default=[]),
    ratio_feature_counts=ADDED_ARRAY,
)

VSP_SETTINGS = RecordSerializer(
    n_components=VALUE,
    transform=VALUE,
    center=VALUE,
    degree_normalize=VALUE,
    renormalize=VALUE,
    recenter=VALUE,
    tau_row=VALUE,
    tau_col=VALUE,
    kaiser_normalize_u=VALUE,
    kaiser_normalize_v=VALUE,
    min_sample_count=VALUE,
    min_feature_count=VALUE,
    min_feature_frequency=VALUE,
    diagnose=VALUE,
    random_seed=VALUE,
    normalize_depth=Field(VALUE, default=False),
)
ROTATION_SETTINGS = RecordSerializer(
    kaiser_normalize_u=VALUE,
    kaiser_normalize_v=VALUE,
    subject_column=ADDED_VALUE,
    find_subjects=Field(VALUE, default=True),
)
MEMBERSHIP = RecordSerializer(
    centres=RecordSerializer(directions=ARRAY, least_resemblance=VALUE),
    of_samples=ARRAY,
    amounts=SparseSerializer(),
)
VSP_MODEL = RecordSerializer(
    settings=Field(OptionalSerializer(VSP_SETTINGS), attribute="vsp_settings"),
    rotation=Field(OptionalSerializer(ROTATION_SETTINGS), default=None),
    feature_ids=IDS,
    sample_ids=IDS,
    factors=RecordSerializer(z=ARRAY, b=ARRAY, y=ARRAY, singular_values=ARRAY, ipr=ARRAY),
    scaling=OptionalSerializer(
        RecordSerializer(row_means=OPTIONAL_ARRAY, row_scales=ARRAY, tau_row=VALUE, tau_col=VALUE)
    ),
    sample_weights=ARRAY,
    annotations=OPTIONAL_FRAME,
    account=DROPPED_IDS,
    zero_replacement=ZERO_REPLACEMENT,
    cautions=WARNINGS,
    factor_means=OPTIONAL_ARRAY,
    spectrum=OPTIONAL_FRAME,
    localization=OPTIONAL_FRAME,
    common_depth=ADDED_VALUE,
    membership=Field(OptionalSerializer(MEMBERSHIP), default=None),
    feature_totals=ADDED_ARRAY,
    sample_totals=ADDED_ARRAY,
    joint_methods=ADDED_VALUE,
    member_sums=ADDED_ARRAY,
)

SCHEMAS = {
    "MultiOmicTables": RecordSerializer(tables=TupleSerializer(TABLE)),
    "JointRPCAModel": JOINT_MODEL,
    "JointRPCACrossValidation": CROSS_VALIDATION,
    "JointRPCAResamples": RecordSerializer(
        numbers=ARRAY,
        loadings=ARRAY,
        correlation_factors=ARRAY,
        model_singular_values=ARRAY,
        n_groups=ADDED_VALUE,
    ),
    "MultiOmicNetwork": RecordSerializer(
        nodes=FRAME,
        edges=FRAME,
        measure=VALUE,
        threshold=VALUE,
        omics=ADDED_VALUE,
        allowed_for=ADDED_VALUE,
        design=DESIGN_SUMMARY,
    ),
    "OutcomePrediction": RecordSerializer(
        outcome_column=VALUE,
        statistic=VALUE,
        models=FRAME,
        predictions=FRAME,
        signature=FRAME,
        subject_column=VALUE,
        train_test_column=VALUE,
        covariates=VALUES,
        n_permutations=VALUE,
        notes=VALUES,
        design=DESIGN_SUMMARY,
        coverage=Field(OPTIONAL_FRAME, default=None),
    ),
    "VSPModel": VSP_MODEL,
}
