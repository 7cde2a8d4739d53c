#include "pipe/prefix_verifier.h"

#include "base/memory.h"
#include "base/tree.h"
#include "base/units.h"

struct kept_subscriber {
	RB_ENTRY(kept_subscriber) tree_entry;
	struct id id;
	uint64_t prefix_size; /* of its last report */
	bool has_reported_all_units;
};

static int compare_subscribers(const struct kept_subscriber *a, const struct kept_subscriber *b)
{
	return id_compare(&a->id, &b->id);
}

TREE_GENERATE(kept_subscriber_tree, kept_subscriber, tree_entry, compare_subscribers)

static void remove_subscriber(struct prefix_verifier *verifier, struct kept_subscriber *subscriber)
{
	RB_REMOVE(kept_subscriber_tree, &verifier->subscribers, subscriber);
	verifier->subscriber_count--;
	free(subscriber);
}

void prefix_verifier_clear(struct prefix_verifier *verifier)
{
	struct kept_subscriber *subscriber, *next;

	RB_FOREACH_SAFE (subscriber, kept_subscriber_tree, &verifier->subscribers, next)
		remove_subscriber(verifier, subscriber);
	prefix_list_clear(&verifier->prefixes);
	unit_set_destroy(verifier->units);
	*verifier = (struct prefix_verifier){};
}

static void lower_limit(struct prefix_verifier *verifier, uint64_t limit)
{
	verifier->limit = verifier->has_limit ? MIN(verifier->limit, limit) : limit;
	verifier->has_limit = true;
}

/*
 * `prefix` follows one of `previous_size` bytes from the same reporter. All reporters must agree,
 * so any difference ends the common prefix, whether or not one of the two is the source.
 */
static void record_prefix(struct prefix_verifier *verifier, uint64_t previous_size,
			  const struct prefix *prefix)
{
	struct prefix known = prefix_list_find(&verifier->prefixes, prefix->size);

	if (prefix->size > verifier->limit)
		return;
	if (known.size < prefix->size)
		prefix_list_append(&verifier->prefixes, prefix);
	else if (!digest_is_equal(&known.digest, &prefix->digest))
		lower_limit(verifier, previous_size);
}

/* `limit` only says whether a delta is possible. */
static void handle_unit_report(struct prefix_verifier *verifier, struct kept_subscriber *subscriber,
			       const struct kept_report *report)
{
	subscriber->prefix_size += report->key_count;
	subscriber->has_reported_all_units =
		subscriber->prefix_size >= MIN(report->kept_size, MAX_UNIT_COUNT);
	/* A wrong count is from two processes with one --id, or from a faulty peer. */
	lower_limit(verifier,
		    report->prefix.size == subscriber->prefix_size ? report->kept_size : 0);
	for (size_t i = 0; i < report->key_count && verifier->limit > 0; i++) {
		if (!verifier->units)
			verifier->units = unit_set_create();
		unit_set_add_key(verifier->units, report->keys + i * UNIT_KEY_SIZE);
	}
}

static void handle_report(struct prefix_verifier *verifier, struct kept_subscriber *subscriber,
			  const struct kept_report *report, uint64_t source_size)
{
	uint64_t previous_size = subscriber->prefix_size;

	if (report->kept_size == KEPT_SIZE_UNKNOWN)
		return;
	if (verifier->is_for_delta) {
		handle_unit_report(verifier, subscriber, report);
		return;
	}
	lower_limit(verifier, report->kept_size);
	if (report->prefix.size == previous_size)
		return;
	/* Two processes with one --id, or a faulty peer. */
	if (report->prefix.size != prefix_get_segment_end(previous_size, source_size)) {
		lower_limit(verifier, 0);
		return;
	}
	record_prefix(verifier, previous_size, &report->prefix);
	subscriber->prefix_size = report->prefix.size;
}

void prefix_verifier_handle_response(struct prefix_verifier *verifier, const struct pipe *pipe,
				     const struct response *response, uint64_t now_ns)
{
	struct kept_subscriber key = { .id = response->subscriber.id };
	struct kept_subscriber *subscriber =
		RB_FIND(kept_subscriber_tree, &verifier->subscribers, &key);

	if (response->kind == RESPONSE_JOIN)
		lower_limit(verifier, 0);
	if (response->kind == RESPONSE_FAILED && subscriber) {
		verifier->failed_count += subscriber->prefix_size > 0;
		remove_subscriber(verifier, subscriber);
	}
	if (response->kind != RESPONSE_KEPT)
		return;
	if (!subscriber) {
		subscriber = NEW(struct kept_subscriber);
		*subscriber = key;
		RB_INSERT(kept_subscriber_tree, &verifier->subscribers, subscriber);
		verifier->subscriber_count++;
	}
	handle_report(verifier, subscriber, &response->kept, pipe->info->size);
	verifier->last_progress_ns = now_ns;
}

bool prefix_verifier_is_active(const struct prefix_verifier *verifier)
{
	return verifier->limit > 0;
}

bool prefix_verifier_needs_segment(const struct prefix_verifier *verifier, const struct pipe *pipe)
{
	return !verifier->is_for_delta &&
	       prefix_has_segment(verifier->source_prefix.size, pipe->info->size, verifier->limit);
}

void prefix_verifier_add_source_prefix(struct prefix_verifier *verifier,
				       const struct prefix *prefix, uint64_t now_ns)
{
	record_prefix(verifier, verifier->source_prefix.size, prefix);
	verifier->source_prefix = *prefix;
	verifier->last_progress_ns = now_ns;
}

void prefix_verifier_end_source(struct prefix_verifier *verifier)
{
	lower_limit(verifier, verifier->source_prefix.size);
}

static uint64_t get_shortest_report(struct prefix_verifier *verifier)
{
	struct kept_subscriber *subscriber;
	uint64_t size = UINT64_MAX;

	RB_FOREACH (subscriber, kept_subscriber_tree, &verifier->subscribers)
		size = MIN(size, subscriber->prefix_size);
	return size;
}

static bool poll_stall_timeout(const struct prefix_verifier *verifier, struct task *task,
			       uint64_t timeout_ns)
{
	return verifier->subscriber_count != 1 &&
	       task_poll_deadline(task, compute_deadline(verifier->last_progress_ns, timeout_ns));
}

bool prefix_verifier_poll(struct prefix_verifier *verifier, const struct pipe *pipe,
			  struct task *task, uint64_t timeout_ns, struct prefix *prefix)
{
	if (!verifier->has_limit || !pipe->is_started ||
	    prefix_verifier_needs_segment(verifier, pipe))
		return false;
	uint64_t size = MIN(get_shortest_report(verifier), verifier->limit);

	if (prefix_has_segment(size, pipe->info->size, verifier->limit) &&
	    !poll_stall_timeout(verifier, task, timeout_ns))
		return false;
	*prefix = prefix_list_find(&verifier->prefixes, MIN(size, verifier->source_prefix.size));
	return true;
}

static bool has_all_unit_reports(struct prefix_verifier *verifier)
{
	struct kept_subscriber *subscriber;

	RB_FOREACH (subscriber, kept_subscriber_tree, &verifier->subscribers)
		if (!subscriber->has_reported_all_units)
			return false;
	return true;
}

bool prefix_verifier_poll_units(struct prefix_verifier *verifier, const struct pipe *pipe,
				struct task *task, uint64_t timeout_ns, struct unit_set **units)
{
	if (!verifier->has_limit || !pipe->is_started ||
	    (verifier->limit > 0 && !has_all_unit_reports(verifier) &&
	     !poll_stall_timeout(verifier, task, timeout_ns)))
		return false;
	/* The keys of a subscriber that has failed cannot be told from those of the others. */
	size_t min_count = verifier->subscriber_count + verifier->failed_count;

	*units = nullptr;
	if (verifier->limit > 0 && verifier->units &&
	    unit_set_remove_rare_keys(verifier->units, min_count) > 0) {
		*units = verifier->units;
		verifier->units = nullptr;
	}
	return true;
}
