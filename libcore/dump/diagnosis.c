#include "dump/diagnosis.h"

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "link/bdp_estimator.h"

constexpr double MIN_REPORTED_PERCENT = 20;

/* The waits between two hosts during `duration_ns`. */
struct wait_report {
	const struct host_label *sender;
	const struct host_label *receiver;
	const struct host_label *const *blocking_hosts; /* by cause, in a group; else nullptr */
	struct wait_stats wait_stats;
	uint64_t duration_ns;
	enum wait_cause current_cause;
};

/* What was waited for: the text before and after the name of a host. */
static const struct cause_phrase {
	const char *prefix, *suffix;
} host_phrases[WAIT_NONE] = {
	[WAIT_SOURCE] = { "the sender", ", whose source had nothing to send" },
	[WAIT_JOIN] = { "receivers to join through", "" },
	[WAIT_SINK] = { "the receiver", ", whose sink was too slow or blocked" },
	[WAIT_NETWORK] = { "the network to carry data to", "" },
	[WAIT_PEER] = { "the receiver", ", which was not reading or responding" },
	[WAIT_RESUME] = { "the link to", " to be reconnected" },
	[WAIT_REPAIR] = { "the losses of the receiver", " to be repaired" },
	[WAIT_RESULT] = { "the receiver", " to confirm the pipe" },
};

/* Around the address of a group, if the receiver responsible is unknown. */
static const struct cause_phrase group_phrases[WAIT_NONE] = {
	[WAIT_SINK] = { "a receiver on", " to grant flow control credit" },
	[WAIT_NETWORK] = { "pacing on",
			   ", limited by the network, the slowest receiver or --rate" },
	[WAIT_REPAIR] = { "losses on", " to be repaired" },
	[WAIT_RESULT] = { "the receivers on", " to confirm the pipe" },
};

/* Appends "The HOST `verb_phrase` for CAUSE." to `*text`, which may be nullptr. */
static void append_sentence(char **text, const struct wait_report *report, enum wait_cause cause,
			    const char *verb_phrase)
{
	bool is_group = report->blocking_hosts, is_source = cause == WAIT_SOURCE;
	const struct host_label *blocking = is_group ? report->blocking_hosts[cause] : nullptr;
	bool is_anonymous = is_group && !blocking && group_phrases[cause].prefix;
	struct cause_phrase phrase = is_anonymous ? group_phrases[cause] : host_phrases[cause];
	struct label_text sender = host_label_format(report->sender);
	struct label_text receiver = host_label_format(blocking ? blocking : report->receiver);
	const char *receiver_role = is_group ? "group" : "receiver";
	char *previous = *text;

	*text = text_format("%s%sThe %s %s %s for %s %s%s.", previous ? previous : "",
			    previous ? " " : "", is_source ? receiver_role : "sender",
			    is_source ? receiver.text : sender.text, verb_phrase, phrase.prefix,
			    is_source ? sender.text : receiver.text, phrase.suffix);
	free(previous);
}

static char *format_report(struct wait_report report)
{
	uint64_t *waits_ns = report.wait_stats.duration_ns;
	char *text = nullptr;
	enum wait_cause cause;

	while ((cause = wait_stats_find_longest(&report.wait_stats, nullptr)) != WAIT_NONE) {
		double percent = 100.0 * (double)waits_ns[cause] / (double)report.duration_ns;

		if (text && percent < MIN_REPORTED_PERCENT)
			break;
		char *verb_phrase = text_format(
			"waited %s of %s (%.0f%%)%s", units_format_duration(waits_ns[cause]).text,
			units_format_duration(report.duration_ns).text, percent,
			cause == report.current_cause ? ", and is still waiting," : "");

		append_sentence(&text, &report, cause, verb_phrase);
		free(verb_phrase);
		waits_ns[cause] = 0;
		if (cause == report.current_cause)
			report.current_cause = WAIT_NONE;
	}
	if (report.current_cause != WAIT_NONE)
		append_sentence(&text, &report, report.current_cause, "is now waiting");
	return text;
}

char *diagnosis_describe_flow(const struct flow *flow)
{
	char *text = format_report((struct wait_report){
		flow->key.sender, flow->receiver,
		flow->is_in_group ? flow->blocking_hosts : nullptr, flow->wait_stats,
		flow_get_duration_ns(flow), flow->wait_cause });

	if (text && flow->paced_frame_count > flow->data_frame_count / 2)
		text_append(&text, " The sender's --rate is the limit.");
	else if (wait_stats_find_longest(&flow->wait_stats, nullptr) == WAIT_NETWORK &&
		 bdp_matches_default_window(flow_get_rate(flow), flow->connection_rtt_ns))
		text_append(&text, " Its rate and round trip suggest that the window of its one "
				   "connection is the limit; -P opens more.");
	return text;
}

char *diagnosis_describe_side(const struct tracked_side *side)
{
	const struct tracked_link *link = side->link;

	return format_report((struct wait_report){
		&side->label, &tracked_side_get_peer(side)->label, nullptr, side->wait_stats,
		link->last_update_ns - link->start_ns,
		link->is_disconnected ? WAIT_NONE : tracked_side_get_wait_cause(side) });
}
