# Reads samples (contender, metric, value), and prints either a table of their medians or, given
# the variables of the harness's check_target, one ratio.

BEGIN { FS = "\t" }

!($1 in is_contender) { is_contender[$1]; contenders[++contender_count] = $1 }
!($2 in is_metric) { is_metric[$2]; metrics[++metric_count] = $2 }

{
	for (i = ++count[$1, $2]; i > 1 && sorted[$1, $2, i - 1] > $3 + 0; i--)
		sorted[$1, $2, i] = sorted[$1, $2, i - 1]
	sorted[$1, $2, i] = $3 + 0
}

function get_median(contender, metric_name,    n) {
	n = count[contender, metric_name]
	return (sorted[contender, metric_name, int((n + 1) / 2)] + \
		sorted[contender, metric_name, int(n / 2) + 1]) / 2
}

function format_value(value) {
	return sprintf(value >= 100 ? "%.0f" : "%.3g", value)
}

function format_cell(contender, metric_name) {
	if (!count[contender, metric_name])
		return "-"
	return metric_name == "failed" ? count[contender, metric_name] : \
		format_value(get_median(contender, metric_name))
}

function print_table(    c, m) {
	printf "  %-16s", ""
	for (m = 1; m <= metric_count; m++)
		printf " %11s", metrics[m]
	print ""
	for (c = 1; c <= contender_count; c++) {
		printf "  %-16s", contenders[c]
		for (m = 1; m <= metric_count; m++)
			printf " %11s", format_cell(contenders[c], metrics[m])
		print ""
	}
}

function meets_target(value, goal) {
	return sense == "at-least" ? value >= goal : value <= goal
}

function find_best_other(    names, n, k, best) {
	n = split(others, names, " ")
	for (k = 1; k <= n; k++)
		if (count[names[k], metric] &&
		    (best == "" ||
			meets_target(get_median(names[k], metric), get_median(best, metric))))
			best = names[k]
	return best
}

function print_target(    best, value, text) {
	best = find_best_other()
	if (!count[ours, metric] ||
		(others != "" && (best == "" || get_median(best, metric) == 0))) {
		printf "  => %s of %s: nothing to compare\n", metric, ours
		return
	}
	value = get_median(ours, metric) / (best == "" ? 1 : get_median(best, metric))
	text = sprintf("  => %s of %s: %s%s", metric, ours, format_value(value),
		best == "" ? "" : "x " best)
	if (factor != "-")
		text = text sprintf(" (%s %s%s: %s)", sense == "at-least" ? "at least" : "at most",
			factor, best == "" ? "" : "x",
			meets_target(value, factor + 0) ? "met" : "MISSED")
	print text
}

END {
	if (NR > 0 && metric == "")
		print_table()
	else if (NR > 0)
		print_target()
}
