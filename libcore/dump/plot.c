#include "dump/plot.h"

#include <inttypes.h>
#include <string.h>
#include <wchar.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"

constexpr int IMAGE_WIDTH = 960;
constexpr int LEFT_MARGIN = 64;
constexpr int PLOT_WIDTH = 872;
constexpr int HEADING_HEIGHT = 64;
constexpr int PANEL_HEIGHT = 176;
constexpr int TITLE_HEIGHT = 26;
constexpr int PLOT_HEIGHT = 112;
constexpr int MARK_HEIGHT = 8;
constexpr int MAX_TITLE_LENGTH = 130; /* characters */
constexpr int MAX_TICKS = 10;

constexpr size_t MAX_PLOTTED_FLOWS = 16;
constexpr uint64_t MIN_STALL_NS = 50 * MILLISECOND; /* for WAIT_NETWORK and WAIT_REPAIR */
constexpr double MIN_VISIBLE_WIDTH = 0.5;
constexpr char REPAIR_COLOUR[] = "#c0282d";

static const struct {
	const char *colour;
	const char *label;
} stall_styles[WAIT_NONE] = {
	[WAIT_SOURCE] = { "#d9dde2", "source" },    [WAIT_JOIN] = { "#d9c8ee", "roll call" },
	[WAIT_SINK] = { "#fbc98a", "sink" },        [WAIT_NETWORK] = { "#aed7f2", "network" },
	[WAIT_PEER] = { "#f2a0a0", "silent peer" }, [WAIT_RESUME] = { "#f4ea86", "redial" },
	[WAIT_REPAIR] = { "#f7cfe6", "repair" },    [WAIT_RESULT] = { "#b5e2b8", "verdict" },
};

struct plot {
	FILE *out;
	uint64_t start_ns;
	uint64_t span_ns;
	size_t flow_count;
	const struct flow *flows[MAX_PLOTTED_FLOWS];
};

/* Uses character references, so that neither markup nor the locale's encoding matters. */
static void write_escaped_text(FILE *out, const char *text)
{
	char *escaped = text_escape(text);
	const char *cursor = escaped;
	mbstate_t state = {};

	for (size_t length = 0; *cursor && length < MAX_TITLE_LENGTH; length++) {
		wchar_t character;
		size_t size = mbrtowc(&character, cursor, strlen(cursor), &state);

		if (size > strlen(cursor))
			break;
		if (character > '~' || strchr("<>&\"'", (int)character))
			fprintf(out, "&#%u;", (unsigned)character);
		else
			fputc((int)character, out);
		cursor += size;
	}
	free(escaped);
}

/* Appends `flow`. If the plot is full, first removes a shorter flow, or else does nothing. */
static void add_flow(struct plot *plot, const struct flow *flow)
{
	const struct flow **flows = plot->flows;
	size_t shortest = 0;

	if (plot->flow_count == MAX_PLOTTED_FLOWS) {
		for (size_t i = 1; i < MAX_PLOTTED_FLOWS; i++)
			if (flow_get_duration_ns(flows[i]) < flow_get_duration_ns(flows[shortest]))
				shortest = i;
		if (flow_get_duration_ns(flow) <= flow_get_duration_ns(flows[shortest]))
			return;
		plot->flow_count--;
		for (size_t i = shortest; i < plot->flow_count; i++)
			flows[i] = flows[i + 1];
	}
	flows[plot->flow_count++] = flow;
}

static void select_flows(struct plot *plot, const struct analysis *analysis)
{
	const struct flow *flow;
	uint64_t end_ns = 0;

	TAILQ_FOREACH (flow, &analysis->flows, list_entry)
		add_flow(plot, flow);
	for (size_t i = 0; i < plot->flow_count; i++)
		end_ns = MAX(end_ns, plot->flows[i]->last_update_ns);
	plot->start_ns = plot->flow_count > 0 ? plot->flows[0]->start_ns : 0;
	plot->span_ns = MAX(end_ns - plot->start_ns, MICROSECOND * MAX_TICKS);
}

static double compute_x(const struct plot *plot, uint64_t time_ns)
{
	return LEFT_MARGIN +
	       PLOT_WIDTH * (double)(time_ns - plot->start_ns) / (double)plot->span_ns;
}

static void draw_legend(const struct plot *plot, const struct analysis *analysis)
{
	FILE *out = plot->out;
	size_t x = LEFT_MARGIN + 80;

	fprintf(out, "<text x='%d' y='24' font-size='15' font-weight='bold'>", LEFT_MARGIN);
	if (plot->flow_count < analysis->flow_map.count)
		fprintf(out, "Bytes over time: the %zu longest of %zu pipes", plot->flow_count,
			analysis->flow_map.count);
	else
		fputs(plot->flow_count > 0 ? "Bytes over time" : "The capture shows no pipes", out);
	fprintf(out, "</text>\n<text x='%d' y='48'>Waiting for:</text>\n", LEFT_MARGIN);
	for (enum wait_cause cause = 0; cause < WAIT_NONE; cause++) {
		fprintf(out,
			"<rect x='%zu' y='38' width='12' height='12' fill='%s'/><text x='%zu' "
			"y='48'>%s</text>\n",
			x, stall_styles[cause].colour, x + 16, stall_styles[cause].label);
		x += 36 + 6 * strlen(stall_styles[cause].label);
	}
	fprintf(out,
		"<path d='M%zu 38v12' stroke='%s' stroke-width='2'/><text x='%zu' y='48'>repairs "
		"sent</text>\n",
		x + 20, REPAIR_COLOUR, x + 28);
}

/* Time spent on the network or on repairs is a stall only if the flow made no progress. */
static enum wait_cause get_stall_cause(const struct time_sample *start,
				       const struct time_sample *end)
{
	enum wait_cause cause = wait_stats_find_longest(&end->wait_stats, &start->wait_stats);

	if ((cause == WAIT_NETWORK || cause == WAIT_REPAIR) &&
	    (end->byte_count > start->byte_count || end->time_ns - start->time_ns < MIN_STALL_NS))
		return WAIT_NONE;
	return cause;
}

/* Whether the interval from `sample` to the next has `cause`, or is too narrow to be visible. */
static bool is_same_stall(const struct plot *plot, enum wait_cause cause,
			  const struct time_sample *sample)
{
	double width = compute_x(plot, sample[1].time_ns) - compute_x(plot, sample[0].time_ns);

	return get_stall_cause(&sample[0], &sample[1]) == cause || width < MIN_VISIBLE_WIDTH;
}

static void draw_stalls(const struct plot *plot, const struct time_series *series)
{
	const struct time_sample *samples = series->samples;

	for (size_t first = 0, end; first + 1 < series->sample_count; first = end) {
		enum wait_cause cause = get_stall_cause(&samples[first], &samples[first + 1]);
		double x = compute_x(plot, samples[first].time_ns);

		end = first + 1;
		while (end + 1 < series->sample_count && is_same_stall(plot, cause, &samples[end]))
			end++;
		if (cause == WAIT_NONE)
			continue;
		fprintf(plot->out,
			"<rect class='stall %s' x='%.1f' width='%.1f' height='%d' "
			"fill='%s'><title>%s: %s</title></rect>\n",
			wait_cause_get_name(cause), x, compute_x(plot, samples[end].time_ns) - x,
			PLOT_HEIGHT, stall_styles[cause].colour, stall_styles[cause].label,
			units_format_duration(samples[end].time_ns - samples[first].time_ns).text);
	}
}

/* Returns 1, 2 or 5 times a power of ten. */
static uint64_t compute_tick_step_ns(uint64_t span_ns)
{
	uint64_t step_ns = 1;

	for (unsigned i = 0; span_ns / step_ns > MAX_TICKS; i++)
		step_ns = i % 3 == 1 ? step_ns / 2 * 5 : step_ns * 2;
	return step_ns;
}

static void draw_axes(const struct plot *plot, uint64_t total_bytes)
{
	uint64_t step_ns = compute_tick_step_ns(plot->span_ns);
	bool is_in_seconds = plot->span_ns >= SECOND;

	for (uint64_t tick = 0; tick <= plot->span_ns / step_ns; tick++) {
		double x = compute_x(plot, plot->start_ns + tick * step_ns);

		fprintf(plot->out,
			"<path d='M%.1f 0v%d' stroke='#000' stroke-opacity='.1'/><text x='%.1f' "
			"y='%d' text-anchor='middle'>%g%s</text>\n",
			x, PLOT_HEIGHT, x, PLOT_HEIGHT + 16,
			(double)(tick * step_ns) / (double)(is_in_seconds ? SECOND : MILLISECOND),
			is_in_seconds ? "s" : "ms");
	}
	fprintf(plot->out, "<rect x='%d' width='%d' height='%d' fill='none' stroke='#999'/>\n",
		LEFT_MARGIN, PLOT_WIDTH, PLOT_HEIGHT);
	fprintf(plot->out,
		"<g text-anchor='end'><text x='%d' y='10'>%s</text><text x='%d' "
		"y='%d'>0</text></g>\n",
		LEFT_MARGIN - 6, units_format_size(total_bytes).text, LEFT_MARGIN - 6, PLOT_HEIGHT);
}

/* Bytes arrive at the end of each wait, so the line is a step function. */
static void draw_time_series(const struct plot *plot, const struct time_series *series,
			     uint64_t total_bytes)
{
	const struct time_sample *samples = series->samples;

	if (series->sample_count == 0)
		return;
	fprintf(plot->out,
		"<path class='progress' fill='none' stroke='#14427a' stroke-width='2' d='M%.1f %d",
		compute_x(plot, samples[0].time_ns), PLOT_HEIGHT);
	for (size_t i = 0; i < series->sample_count; i++)
		fprintf(plot->out, "H%.1fV%.1f", compute_x(plot, samples[i].time_ns),
			PLOT_HEIGHT *
				(1 - (double)samples[i].byte_count / (double)MAX(total_bytes, 1)));
	fputs("'/>\n", plot->out);
	for (size_t i = 1; i < series->sample_count; i++)
		if (samples[i].repair_count > samples[i - 1].repair_count)
			fprintf(plot->out, "<path class='repair' d='M%.1f %dv-%d' stroke='%s'/>\n",
				compute_x(plot, samples[i].time_ns), PLOT_HEIGHT, MARK_HEIGHT,
				REPAIR_COLOUR);
}

static void draw_title(FILE *out, const struct flow *flow)
{
	char *details = text_format(
		"%s, %s/s, %" PRIu64 " repairs; from %s to %s", flow_get_result_name(flow),
		units_format_size(flow_get_rate(flow)).text, flow->repair_count,
		host_label_format(flow->key.sender).text, host_label_format(flow->receiver).text);

	fprintf(out, "<text x='%d' y='-8'><tspan font-weight='bold'>", LEFT_MARGIN);
	write_escaped_text(out, flow_format_name(flow).text);
	fputs("</tspan>: ", out);
	write_escaped_text(out, details);
	fputs("</text>\n", out);
	free(details);
}

void plot_write_svg(const struct analysis *analysis, FILE *out)
{
	struct plot plot = { .out = out };

	select_flows(&plot, analysis);

	size_t height = HEADING_HEIGHT + plot.flow_count * PANEL_HEIGHT;

	fprintf(out,
		"<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%zu' "
		"viewBox='0 0 %d %zu' font-family='sans-serif' font-size='12' fill='#222'>\n"
		"<rect width='100%%' height='100%%' fill='#fff'/>\n",
		IMAGE_WIDTH, height, IMAGE_WIDTH, height);
	draw_legend(&plot, analysis);
	for (size_t i = 0; i < plot.flow_count; i++) {
		const struct flow *flow = plot.flows[i];

		fprintf(out, "<g transform='translate(0 %zu)'>\n",
			HEADING_HEIGHT + i * PANEL_HEIGHT + TITLE_HEIGHT);
		draw_title(out, flow);
		draw_stalls(&plot, &flow->time_series);
		draw_axes(&plot, flow_get_byte_count(flow));
		draw_time_series(&plot, &flow->time_series, flow_get_byte_count(flow));
		fputs("</g>\n", out);
	}
	fputs("</svg>\n", out);
}
