#include "session/subscription_set.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/units.h"
#include "pipe/pattern.h"

constexpr size_t MAX_LISTED_NAMES = 3;
constexpr uint64_t HINT_DELAY_NS = SECOND;

struct subscription {
	const char *pattern;
	struct receive_counter counter;
	bool is_literal;
	bool is_connect_rule;
};

struct missing_name_list {
	struct manifest_visitor visitor;
	struct transfer_observer *observer;
	const struct node *origin;
	char *message; /* gets the first names appended, as ": a, b, c, ..." */
	size_t name_count;
};

size_t subscription_set_find_pattern(const struct subscription_set *set,
				     const struct pipe_info *info)
{
	size_t count = set->config.pattern_count;

	for (size_t i = 0; i < count; i++) {
		const struct subscription *subscription = &set->subscriptions[i];

		if (subscription->is_literal ? strcmp(subscription->pattern, info->name) == 0
					     : pattern_matches(subscription->pattern, info->name))
			return i;
	}
	return !pipe_info_is_addressed(info) || set->config.has_fallback ? count : 0;
}

/* Whether a relay routes the pipe here. The default sinks are not announced to relays. */
static bool is_announced(const struct subscription_set *set, const struct pipe_info *info)
{
	return set->config.has_fallback ||
	       (set->config.pattern_count == 0 && !set->config.has_no_default_sink) ||
	       subscription_set_find_pattern(set, info) < set->config.pattern_count;
}

bool subscription_set_has_sink(const struct subscription_set *set, const struct pipe_info *info)
{
	if (set->config.is_connections_only)
		return info->is_duplex && is_announced(set, info);
	return is_announced(set, info) || strcmp(info->name, "stdin") == 0 ||
	       strcmp(info->name, "stdout") == 0 || strcmp(info->name, "stderr") == 0;
}

/* Other names are no error in a group, but a receiver that gets nothing may have misspelt one. */
static void log_hint(struct task *task)
{
	struct subscription_set *set = CONTAINER_OF(task, struct subscription_set, hint_task);

	if (set->first_sender_counter.started_count == 0)
		log_notice(set->engine->log, "%s; still waiting", set->hint);
}

static bool match_pipe(struct port *port, const struct pipe_info *info)
{
	struct subscription_set *set = CONTAINER_OF(port, struct subscription_set, port);

	if (pipe_info_is_addressed(info))
		return !set->config.is_connections_only &&
		       id_is_equal(&info->destination_id, &set->engine->node.id);
	if (set->config.is_replies_only)
		return false;
	if (!set->config.is_group_subscriber)
		return true;
	if (subscription_set_has_sink(set, info))
		return !set->is_closed;
	if (!set->hint) {
		set->hint = text_format("%s offers %s, which matches no sink", info->origin.name,
					info->name);
		task_wake_at(&set->hint_task, task_get_time(&set->hint_task) + HINT_DELAY_NS);
	}
	return false;
}

static const char *find_decline_reason(const struct subscription_set *set,
				       const struct pipe_info *info)
{
	if (set->is_closed)
		return "the receiver is shutting down";
	if (set->config.is_connections_only && !subscription_set_has_sink(set, info))
		return "vpipe-mux accepts only connections that match a connect: operand";
	return set->config.should_skip_unmatched && !subscription_set_has_sink(set, info)
		       ? "skipped (--only)"
		       : nullptr;
}

bool subscription_set_admit_pipe(struct subscription_set *set, struct pipe *pipe,
				 struct receive_counter *counters[static MAX_RECEIVE_COUNTERS])
{
	const struct pipe_info *info = pipe->info;
	const char *reason = find_decline_reason(set, info);

	if (reason) {
		log_event(set->engine->log, "%s: %s", info->name, reason);
		pipe_send_response(pipe, &(struct response){ .kind = RESPONSE_DECLINE,
							     .subscriber = set->engine->node,
							     .status = STATUS_NONE,
							     .reason = reason });
		pipe_detach_consumer(pipe);
		return false;
	}
	size_t index = set->literal_count > 0 ? subscription_set_find_pattern(set, info) : SIZE_MAX;

	if (index < set->config.pattern_count)
		counters[0] = &set->subscriptions[index].counter;
	if (set->first_sender_counter.started_count == 0)
		set->first_sender_id = info->origin.id;
	if (id_is_equal(&info->origin.id, &set->first_sender_id))
		counters[1] = &set->first_sender_counter;
	return true;
}

static bool has_ended(const struct receive_counter *counter)
{
	return counter->ended_count > 0 && counter->ended_count == counter->started_count;
}

bool subscription_set_is_finished(const struct subscription_set *set)
{
	if (set->has_missing_pipes)
		return true;
	for (size_t i = 0; i < set->config.pattern_count; i++)
		if (set->subscriptions[i].is_literal && !has_ended(&set->subscriptions[i].counter))
			return false;
	return set->literal_count > 0 || has_ended(&set->first_sender_counter);
}

/* If so, subscription_set_report_missing_names() needs no manifest to find each missing pipe. */
static bool has_only_literal_names(const struct subscription_set *set)
{
	return set->literal_count > 0 && set->literal_count == set->config.pattern_count &&
	       !set->config.has_fallback;
}

void subscription_set_mark_connect_rule(struct subscription_set *set, size_t index)
{
	set->subscriptions[index].is_connect_rule = true;
}

void subscription_set_report_missing_names(const struct subscription_set *set, bool is_tunnel)
{
	for (size_t i = 0; i < set->config.pattern_count; i++) {
		const struct subscription *subscription = &set->subscriptions[i];

		if (subscription->is_literal && !(is_tunnel && subscription->is_connect_rule) &&
		    subscription->counter.started_count == 0)
			transfer_table_report_error(&set->engine->transfers,
						    "%s: no pipe with this name was received",
						    subscription->pattern);
	}
}

void subscription_set_report_unlisted_pipes(const struct subscription_set *set)
{
	if (set->unlisted_origin_name && !has_only_literal_names(set))
		transfer_table_report_error(
			&set->engine->transfers,
			"pipes from %s may be missing: that sender, or a relay on the path, runs "
			"vpipe 0.1.0, which does not list them (upgrade it)",
			set->unlisted_origin_name);
}

static struct subscription_set *get_set(struct manifest_subscriber *subscriber)
{
	return CONTAINER_OF(subscriber, struct subscription_set, manifest_subscriber);
}

static bool is_subscribed(struct manifest_subscriber *subscriber, const char *name,
			  const struct id *destination_id)
{
	const struct subscription_set *set = get_set(subscriber);
	struct pipe_info info = { .name = name };

	if (!id_is_nil(destination_id))
		return id_is_equal(destination_id, &set->engine->node.id);
	return set->config.is_group_subscriber ? subscription_set_has_sink(set, &info)
					       : is_announced(set, &info);
}

static void record_missing_pipe(struct manifest_visitor *visitor, const char *name)
{
	struct missing_name_list *list = CONTAINER_OF(visitor, struct missing_name_list, visitor);

	if (list->observer)
		list->observer->record_outcome(
			list->observer,
			&(struct transfer_outcome){ .info = &(struct pipe_info){ .name = name },
						    .node_name = list->origin->name,
						    .error = "the pipe did not arrive",
						    .status = STATUS_NONE });
	if (list->name_count <= MAX_LISTED_NAMES)
		text_append(&list->message, "%s %s", list->name_count == 0 ? ":" : ",",
			    list->name_count < MAX_LISTED_NAMES ? name : "...");
	list->name_count++;
}

static void report_missing_pipes(struct manifest_subscriber *subscriber, const struct node *origin,
				 const struct manifest *manifest)
{
	struct subscription_set *set = get_set(subscriber);
	struct transfer_table *transfers = &set->engine->transfers;
	struct manifest_summary summary = manifest_summarize(manifest);
	uint32_t unnamed_count = has_only_literal_names(set) ? 0 : summary.unnamed_count;

	set->has_missing_pipes |= summary.missing_count + summary.unnamed_count > 0;
	if (summary.missing_count + unnamed_count == 0)
		return;
	struct missing_name_list list = {
		.visitor.visit = record_missing_pipe,
		.observer = transfers->observer,
		.origin = origin,
		.message = text_format("missing %s%" PRIu32 " of %" PRIu32 " pipes from %s",
				       unnamed_count > 0 ? "up to " : "",
				       summary.missing_count + unnamed_count,
				       summary.subscribed_count + unnamed_count, origin->name),
	};

	manifest_visit_missing(manifest, &list.visitor);
	if (manifest->error)
		text_append(&list.message, " (%s)", manifest->error);
	if (set->config.is_persistent)
		log_error(transfers->log, "%s", list.message);
	else
		transfer_table_report_error(transfers, "%s", list.message);
	free(list.message);
}

static void record_unlisted_pipe(struct manifest_subscriber *subscriber, const struct node *origin)
{
	text_update_if_nonempty(&get_set(subscriber)->unlisted_origin_name, origin->name);
}

void subscription_set_init(struct subscription_set *set, struct engine_context *engine,
			   const struct subscription_config *config)
{
	*set = (struct subscription_set){
		.port = { .can_accept = match_pipe, .is_endpoint = true },
		.manifest_subscriber = { is_subscribed, report_missing_pipes,
					 record_unlisted_pipe },
		.config = *config,
		.engine = engine,
		.subscriptions =
			memory_allocate_zeroed(config->pattern_count, sizeof(struct subscription)),
	};
	task_init(&set->hint_task, engine->scheduler, log_hint);
	for (size_t i = 0; i < config->pattern_count; i++) {
		set->subscriptions[i].pattern = config->patterns[i];
		set->subscriptions[i].is_literal = pattern_is_literal(config->patterns[i]);
		set->literal_count += set->subscriptions[i].is_literal;
	}
}

void subscription_set_clear(struct subscription_set *set)
{
	switch_detach_port(&set->port);
	task_cancel(&set->hint_task);
	free(set->hint);
	free(set->unlisted_origin_name);
	free(set->subscriptions);
}
