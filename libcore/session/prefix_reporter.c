#include "session/prefix_reporter.h"

#include "base/memory.h"
#include "base/units.h"

static void send_report(struct prefix_reporter *reporter)
{
	pipe_send_response(reporter->pipe, &(struct response){ .kind = RESPONSE_KEPT,
							       .subscriber = *reporter->node,
							       .status = STATUS_NONE,
							       .kept = reporter->report });
	pipe_wake_consumer(reporter->pipe);
}

struct prefix_reporter *prefix_reporter_create(struct pipe *pipe, const struct node *node)
{
	struct prefix_reporter *reporter = NEW(struct prefix_reporter);

	*reporter = (struct prefix_reporter){ .pipe = pipe,
					      .node = node,
					      .report.kept_size = KEPT_SIZE_UNKNOWN };
	/* A group sends the same bytes in every pass. */
	reporter->is_for_delta = pipe_info_is_directory(pipe->info) && !pipe_is_repeatable(pipe);
	pipe_set_verifying(pipe, true);
	send_report(reporter);
	return reporter;
}

void prefix_reporter_destroy(struct prefix_reporter *reporter)
{
	if (reporter)
		prefix_list_clear(&reporter->prefixes);
	free(reporter);
}

void prefix_reporter_set_kept_size(struct prefix_reporter *reporter, uint64_t size)
{
	uint64_t source_size = reporter->pipe->info->size;

	if (reporter->state == REPORTER_RESOLVED)
		return;
	reporter->state = REPORTER_REPORTING;
	if (reporter->is_for_delta)
		reporter->report.kept_size = MIN(size, MAX_UNIT_COUNT);
	else
		reporter->report.kept_size =
			prefix_has_segment(0, source_size, size) ? MIN(size, source_size) : 0;
	send_report(reporter);
}

bool prefix_reporter_needs_segment(const struct prefix_reporter *reporter)
{
	const struct kept_report *report = &reporter->report;

	if (reporter->state != REPORTER_REPORTING)
		return false;
	return reporter->is_for_delta
		       ? report->prefix.size < report->kept_size
		       : prefix_has_segment(report->prefix.size, reporter->pipe->info->size,
					    report->kept_size);
}

void prefix_reporter_add_prefix(struct prefix_reporter *reporter, const struct prefix *prefix)
{
	prefix_list_append(&reporter->prefixes, prefix);
	reporter->report.prefix = *prefix;
	send_report(reporter);
}

void prefix_reporter_add_units(struct prefix_reporter *reporter, const struct unit_keys *keys)
{
	struct kept_report *report = &reporter->report;

	report->keys = keys->bytes;
	report->key_count = (uint8_t)MIN(keys->count, report->kept_size - report->prefix.size);
	report->prefix.size += report->key_count;
	send_report(reporter);
	report->keys = nullptr;
	report->key_count = 0;
}

/* A subscriber whose join reached the origin after the seek checks the prefix by itself. */
static bool can_resolve(const struct prefix_reporter *reporter)
{
	const struct pipe *pipe = reporter->pipe;

	/* A pipe of unknown size may be so short that it ends before its origin has a report. */
	if (!pipe->has_seek)
		return reporter->report.kept_size == 0 || pipe->state == PIPE_ENDED;
	if (pipe->seek->is_delta)
		return reporter->state == REPORTER_REPORTING;
	return pipe->seek->prefix.size <= reporter->report.prefix.size ||
	       (reporter->state == REPORTER_REPORTING && !prefix_reporter_needs_segment(reporter));
}

static void resolve_start_offset(struct prefix_reporter *reporter)
{
	const struct prefix *expected = &reporter->pipe->seek->prefix;
	struct prefix kept = prefix_list_find(&reporter->prefixes, expected->size);

	if (kept.size == expected->size && digest_is_equal(&kept.digest, &expected->digest))
		reporter->start_offset = kept.size;
	reporter->has_delta = reporter->pipe->seek->is_delta && reporter->is_for_delta &&
			      reporter->report.kept_size > 0;
	reporter->state = REPORTER_RESOLVED;
	prefix_list_clear(&reporter->prefixes);
}

/* Returns whether all data before the seek has been discarded. */
static bool discard_until_seek(struct pipe *pipe)
{
	struct chunk chunk;

	while (pipe->dequeued.bytes < pipe->seek->position) {
		struct extent limit = { pipe->seek->position - pipe->dequeued.bytes, UINT64_MAX };

		if (!pipe_pop_hole(pipe, limit.bytes, &chunk) &&
		    !pipe_pop_chunk(pipe, limit, &chunk))
			return false;
		slice_release(&chunk.slice);
		pipe_mark_consumed(pipe, pipe->dequeued);
	}
	return true;
}

struct error *prefix_reporter_apply_seek(struct prefix_reporter *reporter, struct pipe *pipe)
{
	if (reporter && reporter->state != REPORTER_RESOLVED) {
		if (!can_resolve(reporter))
			return nullptr;
		resolve_start_offset(reporter);
	}
	if (pipe->seek->is_delta && !(reporter && reporter->has_delta))
		return error_create(ERROR_REMOTE,
				    "the pipe omits files that this receiver does not "
				    "have: it joined too late");
	if (pipe->seek->prefix.size != (reporter ? reporter->start_offset : 0))
		return error_create(ERROR_REMOTE,
				    "the pipe continues after %s, which this receiver does not "
				    "have: it joined too late",
				    units_format_size(pipe->seek->prefix.size).text);
	if (discard_until_seek(pipe))
		pipe_set_verifying(pipe, false);
	else if (pipe->state == PIPE_ENDED)
		return error_create(ERROR_INVALID,
				    "the pipe ended before the position of its SEEK");
	return nullptr;
}
