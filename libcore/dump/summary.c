#include "dump/summary.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "dump/diagnosis.h"

constexpr size_t MAX_COLUMN_WIDTH = 40;

/* A pipe that finished in less time gets no diagnosis. */
constexpr uint64_t MIN_DIAGNOSED_DURATION_NS = 100 * MILLISECOND;

/* Longer than the heartbeat interval, unless --timeout was raised. */
constexpr uint64_t MIN_REPORTED_IDLE_NS = 10 * SECOND;

struct count_text {
	char text[64];
};

/* Returns text such as "1 request" or "2 requests". */
static struct count_text format_count(uint64_t count, const char *noun)
{
	struct count_text out;

	snprintf(out.text, sizeof(out.text), "%" PRIu64 " %s%s", count, noun,
		 count == 1 ? "" : "s");
	return out;
}

/* Escapes the formatted text for a terminal, so `format` cannot contain a newline. */
PRINTF_LIKE(2, 3) static void print_escaped(FILE *out, const char *format, ...)
{
	char *text = TEXT_FORMAT_VARARGS(format), *escaped = text_escape(text);

	fputs(escaped, out);
	free(escaped);
	free(text);
}

/* Prints `prefix`, `text` and a newline, or nothing if `text` is nullptr. */
static void print_note(FILE *out, const char *prefix, const char *text)
{
	if (!text)
		return;
	print_escaped(out, "%s%s", prefix, text);
	fputc('\n', out);
}

static void print_totals(const struct analysis *analysis, FILE *out)
{
	const struct analysis_counts *counts = &analysis->counts;

	if (!analysis->is_raw)
		fprintf(out, "%s in %s: %s, %s; ", format_count(counts->packets, "packet").text,
			units_format_duration(analysis->now_ns - analysis->start_ns).text,
			format_count(counts->tcp_segments, "TCP segment").text,
			format_count(counts->udp_datagrams, "UDP datagram").text);
	fprintf(out, "%s\n", format_count(counts->frames, "vpipe frame").text);
	if (counts->frames == 0 && counts->tcp_segments > 0)
		fputs("Links inside ssh, and keyed links that began before the capture, cannot be "
		      "detected: use --trace.\n",
		      out);
	if (counts->evicted_pipes > 0)
		fprintf(out, "%" PRIu64 " pipes are omitted: the summary is limited to %zu.\n",
			counts->evicted_pipes, MAX_TRACKED_FLOWS);
}

static void print_side(const struct tracked_side *side, FILE *out)
{
	const struct tracked_link *link = side->link;
	uint64_t idle_ns = link->last_update_ns - MAX(side->last_seen_ns, link->start_ns);

	if (side->sent_bytes == 0)
		return;
	print_escaped(out, "  %s sent %s", host_label_format(&side->label).text,
		      units_format_size(side->sent_bytes).text);
	if (side->retransmit_count > 0)
		fprintf(out, ", with %s",
			format_count(side->retransmit_count, "retransmission").text);
	if (idle_ns > MIN_REPORTED_IDLE_NS && !link->is_disconnected &&
	    !tracked_link_is_closed(link))
		fprintf(out, "; idle for the last %s", units_format_duration(idle_ns).text);
	fputc('\n', out);
}

static void print_link(const struct tracked_link *link, FILE *out)
{
	fprintf(out, "\n%s%s link", link->is_keyed ? "keyed " : "",
		link->is_one_way ? "one-way" : "two-way");
	if (link->connection_count > 1)
		fprintf(out, ", resumed over %" PRIu32 " connections", link->connection_count);
	if (link->subflow_count > 0)
		fprintf(out, ", with %" PRIu32 " added connection%s (-P)", link->subflow_count,
			link->subflow_count == 1 ? "" : "s");
	if (link->is_opaque)
		fprintf(out, " (%s is required to show the pipes)",
			link->is_one_way ? "--key" : "--trace");
	fputc('\n', out);
	for (size_t i = 0; i < 2; i++)
		print_side(&link->sides[i ^ link->initiator_index], out);
	print_note(out, "  refused: ", link->refusal_reason);
	for (size_t i = 0; i < 2 && !tracked_link_has_flows(link); i++) {
		char *diagnosis = diagnosis_describe_side(&link->sides[i]);

		print_note(out, "  ", diagnosis);
		free(diagnosis);
	}
}

static void print_receiver(const struct tracked_receiver *receiver, FILE *out)
{
	uint64_t lost_count = tracked_receiver_count_lost(receiver);

	print_escaped(out, "  receiver %s", host_label_format(&receiver->label).text);
	fprintf(out, " lost %" PRIu64 " of %s (%.1f%%), and made %s for %s\n", lost_count,
		format_count(receiver->expected_count, "datagram").text,
		100.0 * (double)lost_count / (double)MAX(receiver->expected_count, 1),
		format_count(receiver->nack_count, "request").text,
		format_count(receiver->repair_count, "repair").text);
}

static void print_group(const struct tracked_group *group, FILE *out)
{
	bool is_query = group->is_subscription_query &&
			!analysis_get_next_flow(group->shared->analysis, &group->sender, nullptr);
	const struct tracked_receiver *receiver;

	fprintf(out, "\n%s%sgroup %s%s\n", is_query ? "a relay's subscription query to " : "",
		group->is_keyed ? "keyed " : "", host_label_format(&group->destination).text,
		group->is_opaque ? " (--key is required to show the pipes)" : "");
	print_escaped(out, "  %s sent %s", host_label_format(&group->sender).text,
		      format_count(group->datagram_count, "datagram").text);
	if (!group->is_opaque)
		fprintf(out, ", with %" PRIu64 " of parity and %" PRIu64 " resent",
			group->parity_count, group->retransmit_count);
	fprintf(out, "; the capture missed %" PRIu64 " more\n", tracked_group_count_missing(group));
	TAILQ_FOREACH (receiver, &group->receivers, entry)
		if (receiver->has_counts)
			print_receiver(receiver, out);
}

enum text_column { COLUMN_NAME, COLUMN_FROM, COLUMN_TO, TEXT_COLUMN_COUNT };

/* Returns escaped text, for free(). A host is shown by name, unless both have the same name. */
static char *format_cell(const struct flow *flow, enum text_column column)
{
	const struct host_label *label = column == COLUMN_FROM ? flow->key.sender : flow->receiver;
	const char *sender = flow->key.sender->node_name, *receiver = flow->receiver->node_name;
	bool is_ambiguous = sender && receiver && strcmp(sender, receiver) == 0;

	if (column == COLUMN_NAME)
		return text_escape(flow_format_name(flow).text);
	if (label->address && (!label->node_name || is_ambiguous))
		return text_copy(label->address);
	return text_escape(label->node_name ? label->node_name : "-");
}

static void print_row(const struct flow *flow, const int *widths, FILE *out)
{
	uint64_t duration_ns = flow_get_duration_ns(flow);
	char *rate = text_format("%s/s", units_format_size(flow_get_rate(flow)).text);

	for (enum text_column column = 0; column < TEXT_COLUMN_COUNT; column++) {
		char *cell = format_cell(flow, column);

		fprintf(out, "%-*s  ", widths[column], cell);
		free(cell);
	}
	fprintf(out, "%12" PRIu64 "  %8s  %7s  %s", flow_get_byte_count(flow),
		duration_ns ? units_format_duration(duration_ns).text : "-",
		duration_ns ? rate : "-", flow_get_result_name(flow));
	if (flow->joined_count > 1 || (flow->is_in_group && flow->joined_count > 0))
		fprintf(out, ", confirmed by %" PRIu32 " of %" PRIu32, flow->confirmed_count,
			flow->joined_count);
	if (flow->exit_status > 0)
		fprintf(out, ", status %d", flow->exit_status);
	if (flow->hole_bytes > 0)
		fprintf(out, ", %s in holes", units_format_size(flow->hole_bytes).text);
	if (flow->skipped_bytes > 0)
		fprintf(out, ", %s more was kept", units_format_size(flow->skipped_bytes).text);
	else if (flow->has_skipped)
		fputs(", more was kept", out);
	if (flow_get_missing_bytes(flow) > 0)
		fprintf(out, ", %s not captured",
			units_format_size(flow_get_missing_bytes(flow)).text);
	if (flow_get_failure_reason(flow))
		print_escaped(out, ": %s", flow_get_failure_reason(flow));
	fputc('\n', out);
	free(rate);
}

static void print_table(const struct analysis *analysis, FILE *out)
{
	static const char *const titles[] = { "PIPE", "FROM", "TO" };
	const struct flow *flow;
	int widths[TEXT_COLUMN_COUNT];

	fputs("\n", out);
	for (enum text_column column = 0; column < TEXT_COLUMN_COUNT; column++) {
		widths[column] = (int)strlen(titles[column]);
		TAILQ_FOREACH (flow, &analysis->flows, list_entry) {
			char *cell = format_cell(flow, column);

			widths[column] = MAX(widths[column], (int)strnlen(cell, MAX_COLUMN_WIDTH));
			free(cell);
		}
		fprintf(out, "%-*s  ", widths[column], titles[column]);
	}
	fprintf(out, "%12s  %8s  %7s  RESULT\n", "BYTES", "TIME", "RATE");
	TAILQ_FOREACH (flow, &analysis->flows, list_entry)
		print_row(flow, widths, out);
}

static void print_diagnoses(const struct analysis *analysis, FILE *out)
{
	const struct flow *flow;
	const char *separator = "\n";

	TAILQ_FOREACH (flow, &analysis->flows, list_entry) {
		if (flow->wait_cause == WAIT_NONE &&
		    flow_get_duration_ns(flow) < MIN_DIAGNOSED_DURATION_NS)
			continue;
		/* The control pipes of relays are nearly always idle, and block no transfer. */
		if (flow->name && flow->name[0] == '/')
			continue;

		char *diagnosis = diagnosis_describe_flow(flow);

		fputs(separator, out);
		separator = "";
		if (diagnosis)
			print_escaped(out, "%s", flow_format_name(flow).text);
		print_note(out, ": ", diagnosis);
		free(diagnosis);
	}
}

void summary_print_text(const struct dissector *dissector, FILE *out)
{
	const struct analysis *analysis = &dissector->analysis;
	const struct tracked_group *group;
	const struct tracked_link *link;

	print_totals(analysis, out);
	TAILQ_FOREACH (link, &dissector->link_tracker.links, entry)
		print_link(link, out);
	TAILQ_FOREACH (group, &dissector->group_tracker.groups, list_entry)
		print_group(group, out);
	if (!TAILQ_EMPTY(&analysis->flows))
		print_table(analysis, out);
	if (!analysis->is_raw)
		print_diagnoses(analysis, out);
}
