"""The sentences under a summary's table of coefficients."""

from gradfit.analysis.display import counted, listed
from gradfit.analysis.results import Results


def notes_on_terms(results: Results) -> list[str]:
    """Return the sentences that say what the coefficients mean."""
    notes = []
    if results.separated_rows:
        notes.append(
            f"The standard errors leave out {counted(results.separated_rows, 'separated row')}. Without "
            "those, a term that is not identified has no best value."
        )
    elif results.not_identified:
        notes.append(
            "Not identified: any value would fit equally well, as other terms can make up for it. "
            "The model holds an arbitrary one."
        )
    if levels := [f"{name}[{level}]" for name, level in results.reference_levels.items()]:
        notes.append(f"Levels are measured against {listed(levels)}.")
    if results.ratio_name and results.covariance:
        notes.append(f"The intervals are those of the {results.ratio_name}s.")
    if results.date_columns:
        notes.append(f"Dates ({listed(results.date_columns)}) count in days since 1970-01-01.")
    if results.filled:
        notes.append(
            f"Filled {counted(sum(results.filled.values()), 'gap')} in {listed(list(results.filled))}. "
            "A number got its mean and a term [missing], and a category the level (missing)."
        )
    return notes


def notes_on_errors(results: Results) -> list[str]:
    """Return the sentences that say of which kind the standard errors are, and why any is missing."""
    notes = []
    if results.no_std_errors_because:
        notes.append(f"No standard errors: {results.no_std_errors_because}.")
    elif results.covariance != "classical":
        notes += _notes_on_sandwich(results)
    if results.no_robust_error:
        notes.append(
            f"No robust error for {listed(results.no_robust_error)}: a row behind it has leverage 1, as "
            "the only row of a level has, so its residual is 0 whatever its noise."
        )
    return notes


def _notes_on_sandwich(results: Results) -> list[str]:
    if results.covariance == "cluster":
        ways = [f"{listed([name])} ({counted(count, 'cluster')})" for name, count in results.clusters.items()]
        notes = [f"Standard errors are clustered by {' and '.join(ways)}."]
    elif results.covariance == "HAC":
        date = results.ordered_by
        order = f"in order of {listed([date])}" if date else "in the table's order"
        lags = counted(results.lags or 0, "lag")
        notes = [f"Standard errors are Newey and West's, over {lags}, with the rows {order}."]
    else:
        notes = [f"Standard errors are robust to uneven noise ({results.covariance})."]
    if nested := results.nested_in_clusters:
        notes.append(
            f"Each level of {listed(nested)} lies within one cluster, so no level has an error. Nor do "
            "the reference level's own terms, such as the intercept."
        )
    if results.repaired_covariance:
        notes.append("The two-way covariance had negative eigenvalues, which were raised to 0.")
    n_slopes = results.rows_used - (results.degrees_of_freedom or 0) - (results.r2_about == "mean")
    if results.f is not None and results.f_degrees_of_freedom[0] < n_slopes:
        notes.append("F tests only the terms that have a standard error.")
    return notes
