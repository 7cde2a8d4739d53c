#include "endpoint/log_writer.h"

void log_writer_release_permit(struct log_writer *writer)
{
	if (writer->entry.le_prev)
		LIST_REMOVE(writer, entry);
	writer->entry.le_prev = nullptr;
	if (writer->state == LOG_WRITER_READY_TO_COMMIT)
		writer->state = LOG_WRITER_CHECKED;
	task_semaphore_release(&writer->set->context->log_file_semaphore, &writer->permit);
}

static bool has_waiting_writers(const struct log_writer_set *set)
{
	return !TAILQ_EMPTY(&set->context->log_file_semaphore.waiters);
}

static bool try_acquire_permit(struct log_writer *writer)
{
	struct log_writer_set *set = writer->set;
	bool is_first_waiter = !has_waiting_writers(set);
	struct log_writer *open_writer;

	if (task_semaphore_acquire(&set->context->log_file_semaphore, &writer->permit)) {
		LIST_INSERT_HEAD(&set->open_writers, writer, entry);
		return true;
	}
	/* An idle stream would otherwise keep its file open for ever. */
	if (is_first_waiter)
		LIST_FOREACH (open_writer, &set->open_writers, entry)
			task_wake(&open_writer->sink->task);
	return false;
}

/* With --append or --keep a file outlives its pipes. Otherwise it is the copy of one transfer. */
static bool has_persistent_logs(const struct log_writer_set *set)
{
	return set->write_mode == WRITE_ATOMIC_APPEND || set->context->is_persistent;
}

static bool should_append(const struct log_writer *writer, const struct pipe *pipe)
{
	const struct log_file *file = &writer->file;

	if (has_persistent_logs(writer->set) ||
	    (file->has_creator && id_is_equal(&file->creator_uuid, &pipe->info->uuid)))
		return true;
	/*
	 * After a restart, the file holds what the previous process received. But if it confirmed
	 * no message, it may not have replaced the old file yet, unless it did for another pipe.
	 */
	if (pipe->history == PIPE_HISTORY_UNCONFIRMED && writer->set->write_mode == WRITE_REPLACE)
		return writer->sink->sharing == SINK_SHARED;
	return pipe->history != PIPE_HISTORY_NONE;
}

bool log_writer_plan_job(struct log_writer *writer, bool has_earlier_pipes, struct write_plan *plan)
{
	const struct log_writer_set *set = writer->set;
	const struct pipe *pipe = sink_get_current_pipe(writer->sink);
	bool is_open = log_file_is_open(&writer->file);
	bool is_new = writer->state == LOG_WRITER_NEW;
	bool is_committing = writer->sink->state == SINK_COMMITTING;
	bool is_small = pipe->info->size <= MAX_SMALL_FILE_SIZE;
	bool is_appending = has_earlier_pipes || should_append(writer, pipe);
	/* A file is created or replaced only for a message, so a source that fails leaves none. */
	bool needs_file = writer->sink->pending.size > 0 || is_committing;
	bool should_close = is_open && (writer->should_reopen || (needs_file && !is_appending));

	*plan = (struct write_plan){
		.should_close_first = should_close,
		.should_accept_rotation = writer->should_reopen,
		.requires_content = is_new && pipe->needs_durability &&
				    pipe->history == PIPE_HISTORY_CONFIRMED &&
				    !has_persistent_logs(set),
		.should_probe = is_new && !needs_file && !is_open && !is_small,
		.should_open = should_close ? needs_file || is_appending : needs_file && !is_open,
		.write_mode = is_appending ? WRITE_APPEND : set->write_mode,
		.should_check_unlinked =
			is_committing && pipe->dequeued.messages > pipe->durable_message_count,
		.is_removal_fatal = is_committing && !has_persistent_logs(set),
		.should_close_last = !is_committing && !is_small && has_waiting_writers(set),
	};
	if (needs_file
		    ? !is_open && !try_acquire_permit(writer)
		    : !should_close && !plan->should_probe && !(is_open && plan->should_close_last))
		return false;
	writer->should_reopen = false;
	writer->state = is_committing ? LOG_WRITER_READY_TO_COMMIT : LOG_WRITER_CHECKED;
	return true;
}
