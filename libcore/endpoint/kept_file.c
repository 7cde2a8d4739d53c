#include "endpoint/kept_file.h"

#include "endpoint/path_lock.h"
#include "endpoint/prefix_hasher.h"
#include "session/prefix_reporter.h"

static void stop_hashing(struct kept_file *kept)
{
	prefix_hasher_destroy(kept->hasher);
	kept->hasher = nullptr;
}

static void report_prefixes(struct kept_file *kept, struct prefix_reporter *reporter)
{
	struct prefix prefix;

	while (prefix_reporter_needs_segment(reporter)) {
		if (!kept->hasher)
			kept->hasher = prefix_hasher_create(&(struct prefix_hasher_config){
				.pool = kept->context->disk_pool,
				.owner = &kept->sink->task,
				.fd = kept->output->kept.fd,
				.source_size = reporter->pipe->info->size });
		enum hasher_result result = prefix_hasher_poll(kept->hasher, &prefix);

		if (result == HASHER_AGAIN)
			return;
		if (result == HASHER_FAILED)
			prefix_reporter_set_kept_size(reporter, reporter->report.prefix.size);
		else if (reporter->is_for_delta)
			prefix_reporter_add_units(reporter, prefix_hasher_get_keys(kept->hasher));
		else
			prefix_reporter_add_prefix(reporter, &prefix);
	}
}

bool kept_file_poll_lock(struct kept_file *kept, const char *real_path)
{
	if (!sink_get_current_reporter(kept->sink))
		return true;
	if (!kept->lock)
		kept->lock = path_lock_create(kept->context->engine, real_path, &kept->sink->task);
	return path_lock_poll(kept->lock);
}

void kept_file_examine_tree(struct kept_file *kept, const struct atomic_directory *tree)
{
	struct prefix_reporter *reporter = sink_get_current_reporter(kept->sink);
	struct prefix_hasher_config config = { .pool = kept->context->disk_pool,
					       .owner = &kept->sink->task,
					       .fd = -1,
					       .source_size = SIZE_UNKNOWN };

	if (!reporter)
		return;
	if (reporter->is_for_delta)
		config.units = atomic_directory_open_kept_units(tree);
	else
		config.stream = atomic_directory_open_kept_archive(tree);
	if (config.units || config.stream)
		kept->hasher = prefix_hasher_create(&config);
	/* The size is lowered when the stream ends. */
	prefix_reporter_set_kept_size(reporter, kept->hasher ? INT64_MAX : 0);
}

bool kept_file_poll_seek(struct kept_file *kept, struct seek *seek)
{
	struct prefix_reporter *reporter = sink_get_current_reporter(kept->sink);

	*seek = (struct seek){};
	if (!reporter)
		return true;
	report_prefixes(kept, reporter);
	if (reporter->pipe->is_verifying)
		return false;
	stop_hashing(kept);
	if (reporter->start_offset > 0 || reporter->has_delta)
		*seek = *reporter->pipe->seek;
	return true;
}

enum kept_file_result kept_file_poll(struct kept_file *kept, const char *real_path)
{
	struct prefix_reporter *reporter = sink_get_current_reporter(kept->sink);

	if (!reporter)
		return KEPT_FILE_READY;
	if (atomic_file_is_open(kept->output)) {
		/* The sink has become shared since this pipe joined, so it follows another pipe. */
		if (reporter->state == REPORTER_EXAMINING)
			prefix_reporter_set_kept_size(reporter, 0);
		return KEPT_FILE_READY;
	}
	if (!kept_file_poll_lock(kept, real_path))
		return KEPT_FILE_WAITING;
	if (reporter->state == REPORTER_EXAMINING && !kept->is_examined) {
		kept->is_examined = true;
		return KEPT_FILE_EXAMINE;
	}
	if (reporter->state == REPORTER_EXAMINING)
		prefix_reporter_set_kept_size(reporter, kept->output->kept.size);
	report_prefixes(kept, reporter);
	if (reporter->pipe->is_verifying)
		return KEPT_FILE_WAITING;
	stop_hashing(kept);
	kept->output->kept.verified_size = reporter->start_offset;
	return KEPT_FILE_READY;
}

void kept_file_handle_requests(struct kept_file *kept)
{
	struct pipe *pipe = sink_get_current_pipe(kept->sink);

	if (kept->lock && path_lock_consume_request(kept->lock) && pipe->is_suspended &&
	    pipe->state == PIPE_OPEN)
		pipe_cancel(pipe, "%s", PIPE_SUPERSEDED);
}

void kept_file_reset(struct kept_file *kept)
{
	stop_hashing(kept);
	/* A pipe that fails before the open leaves only descriptors to close. */
	if (kept->is_examined && !atomic_file_is_open(kept->output))
		atomic_file_close(kept->output);
	path_lock_destroy(kept->lock);
	kept->lock = nullptr;
	kept->is_examined = false;
}
