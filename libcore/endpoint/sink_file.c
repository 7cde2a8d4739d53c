#include "endpoint/sink_file.h"

#include <string.h>

#include "base/memory.h"
#include "base/tree.h"
#include "endpoint/directory_writer.h"
#include "endpoint/file_flusher.h"
#include "endpoint/kept_file.h"
#include "endpoint/sink_lock.h"
#include "os/fsync_batch.h"

/*
 * Zeroing in place can be as slow as writing, or take no time. Its size adapts, so that a job is
 * short enough to show progress.
 */
constexpr uint64_t MIN_ZEROING_SIZE = MIB;
constexpr uint64_t MAX_ZEROING_SIZE = 64 * MIB;
constexpr uint64_t ZEROING_DURATION_NS = 100 * MILLISECOND;

/* IDLE -> WRITING -> IDLE, or IDLE -> COMMITTING -> IDLE. Unless IDLE, a worker owns `output`. */
enum sink_file_state : uint8_t { FILE_IDLE, FILE_WRITING, FILE_COMMITTING };

struct sink_file {
	struct sink sink;
	struct sink_context *context;
	struct sink_file_set *set;
	RB_ENTRY(sink_file) tree_entry;
	char *real_path; /* the key in `set->files`; nullptr for an inherited descriptor */
	struct atomic_file output;
	enum write_mode write_mode;
	enum sink_file_state state;
	bool has_content;            /* from this run */
	char *resumable_origin_name; /* if the content is one resumable pipe; otherwise nullptr */
	uint64_t committed_bytes;    /* `sink.written_bytes` at the last successful commit */
	struct commit_request commit;
	struct semaphore_permit permit; /* of `commit_semaphore` */
	struct log_writer log_writer;   /* for message pipes, unless the mode is WRITE_DEVICE */
	struct file_flusher flusher;
	struct kept_file kept;                     /* for a pipe that has a reporter */
	struct directory_writer *directory_writer; /* while a directory pipe is extracted */

	/* The current job. */
	struct job job;
	struct write_plan plan;
	uint64_t hole_size;    /* precedes `write_buffer` */
	uint64_t zeroing_size; /* the limit on `hole_size` for a device */
	uint64_t job_start_ns;
	struct byte_queue write_buffer;
	enum pipe_kind tail_repair_kind; /* PIPE_BYTES for no repair */
	bool has_repaired_tail;
};

static int compare_files(const struct sink_file *a, const struct sink_file *b)
{
	return strcmp(a->real_path, b->real_path);
}

TREE_GENERATE(sink_file_tree, sink_file, tree_entry, compare_files)

static void run_log_job(struct job *job)
{
	struct sink_file *file = CONTAINER_OF(job, struct sink_file, job);

	log_file_prepare(&file->log_writer.file, &file->plan);
	file->has_repaired_tail = log_file_repair_tail(&file->output, file->tail_repair_kind);
	log_file_append(&file->log_writer.file, &file->plan, &file->write_buffer);
}

static void run_write_job(struct job *job)
{
	struct sink_file *file = CONTAINER_OF(job, struct sink_file, job);
	struct atomic_file *output = &file->output;

	if (file->plan.should_close_first)
		atomic_file_close(output);
	if (file->plan.should_open && !output->error)
		atomic_file_open(output, file->plan.write_mode);
	file->has_repaired_tail = log_file_repair_tail(output, file->tail_repair_kind);
	if (file->hole_size > 0 && !output->error)
		atomic_file_write_hole(output, file->hole_size);
	if (file->write_buffer.size > 0 && !output->error)
		atomic_file_write(output, &file->write_buffer);
	if (output->error)
		atomic_file_close(output);
}

static void run_examine_job(struct job *job)
{
	struct sink_file *file = CONTAINER_OF(job, struct sink_file, job);

	atomic_file_find_kept(&file->output, file->plan.write_mode);
}

static void release_log_permit_if_closed(struct sink_file *file)
{
	if (!log_file_is_open(&file->log_writer.file))
		log_writer_release_permit(&file->log_writer);
}

static void enter_idle_state(struct sink_file *file)
{
	struct log_file *log = &file->log_writer.file;

	if (log->has_flush_failed)
		sink_fail_flush(&file->sink, error_copy(file->output.error));
	file->has_content |= log->was_opened;
	file->flusher.is_directory_dirty |= log->was_opened;
	log->has_flush_failed = log->was_opened = false;
	file->state = FILE_IDLE;
	release_log_permit_if_closed(file);
	file_flusher_resume(&file->flusher);
}

static void adapt_zeroing_size(struct sink_file *file)
{
	uint64_t duration_ns = task_get_time(&file->sink.task) - file->job_start_ns;
	uint64_t size = MIN(file->hole_size, MAX_ZEROING_SIZE);

	if (size >= MIN_ZEROING_SIZE)
		file->zeroing_size = CLAMP(size * ZEROING_DURATION_NS /
						   MAX(duration_ns, ZEROING_DURATION_NS / 2),
					   MIN_ZEROING_SIZE, MAX_ZEROING_SIZE) /
				     MIN_ZEROING_SIZE * MIN_ZEROING_SIZE;
}

static void finish_job(struct job *job)
{
	struct sink_file *file = CONTAINER_OF(job, struct sink_file, job);

	if (file->has_repaired_tail)
		log_notice(file->context->engine->log,
			   "%s ended in a partial message, which is now terminated",
			   file->output.path);
	if (!file->output.error)
		sink_record_write(&file->sink, file->hole_size + file->write_buffer.size);
	adapt_zeroing_size(file);
	file->hole_size = 0;
	byte_queue_clear(&file->write_buffer);
	enter_idle_state(file);
	task_wake(&file->sink.task);
}

static bool has_pending_output(const struct sink *sink)
{
	return sink->pending.size > 0 || sink->pending_hole_size > 0;
}

/* Moves the pending output of a byte pipe to the next job. */
static void move_pending_output(struct sink_file *file)
{
	file->hole_size = file->sink.pending_hole_size;
	file->sink.pending_hole_size = 0;
	byte_queue_move_all(&file->write_buffer, &file->sink.pending);
}

/* Runs `file->plan` and writes `file->write_buffer`, on a worker thread. */
static void start_job(struct sink_file *file, void (*execute)(struct job *job))
{
	const struct pipe *pipe = sink_get_current_pipe(&file->sink);
	/* The process that received this pipe before may have crashed in the middle of a write. */
	bool should_repair_tail = pipe->history != PIPE_HISTORY_NONE &&
				  file->sink.written_bytes == 0 && file->write_buffer.size > 0;

	file->state = FILE_WRITING;
	file->job_start_ns = task_get_time(&file->sink.task);
	file->flusher.is_paused = true;
	file->job = (struct job){ .execute = execute, .complete = finish_job };
	file->tail_repair_kind = should_repair_tail ? pipe->info->kind : PIPE_BYTES;
	atomic_file_set_source(&file->output, pipe);
	file->output.io_size = file->context->engine->limits.write_size;
	thread_pool_submit(file->context->disk_pool, &file->job);
}

/* Only with --keep does the user intend each pipe to replace what the previous sender sent. */
static bool is_single_use_path(const struct sink_file *file)
{
	return file->output.trust == PATH_FROM_USER && !file->context->is_persistent;
}

/* Whether a restarted sender sends the pipe again that the file already contains. */
static bool is_repeated_pipe(const struct sink_file *file)
{
	const struct pipe *pipe = sink_get_current_pipe(&file->sink);

	return file->resumable_origin_name && file->sink.sharing != SINK_SHARED &&
	       pipe_is_resumable(pipe) &&
	       strcmp(file->resumable_origin_name, pipe->info->origin.name) == 0;
}

static bool must_keep_content(const struct sink_file *file)
{
	return file->has_content && !is_repeated_pipe(file) &&
	       (file->sink.sharing == SINK_SHARED || is_single_use_path(file));
}

/* Records that the file has all of the current pipe. */
static void record_content(struct sink_file *file)
{
	const struct pipe *pipe = sink_get_current_pipe(&file->sink);
	bool is_only_resumable_pipe =
		is_single_use_path(file) && pipe_is_resumable(pipe) && !must_keep_content(file);

	free(file->resumable_origin_name);
	file->resumable_origin_name =
		is_only_resumable_pipe ? text_copy(pipe->info->origin.name) : nullptr;
	file->has_content = true;
}

static enum write_mode select_write_mode(const struct sink_file *file)
{
	if (write_mode_is_in_place(file->write_mode))
		return file->write_mode;
	/* As under -d, a repeated pipe must equal the file, unless --force or --append is given. */
	if (is_repeated_pipe(file) && file->set->logs.write_mode == WRITE_CREATE)
		return WRITE_CREATE;
	return must_keep_content(file) ? WRITE_ATOMIC_APPEND : file->write_mode;
}

static void finish_pipe(struct sink_file *file)
{
	kept_file_reset(&file->kept);
	task_semaphore_release(&file->context->commit_semaphore, &file->permit);
	release_log_permit_if_closed(file);
	sink_set_result(&file->sink, file->output.error);
	file->output.error = nullptr;
}

/* Returns whether the file may be opened for a byte pipe now. */
static bool try_acquire_permit(struct sink_file *file)
{
	const struct sink *sink = &file->sink;

	/* A large file is opened at once, to fail early; a small one only when there is data. */
	if (sink->state != SINK_COMMITTING) {
		if (sink_get_current_pipe(sink)->info->size > MAX_SMALL_FILE_SIZE)
			return true;
		if (!has_pending_output(sink))
			return false;
	}
	return task_semaphore_acquire(&file->context->commit_semaphore, &file->permit);
}

static void submit_commit(struct sink_file *file)
{
	/* The kernel reports a lost write to only one of two concurrent flushes. */
	if (file->flusher.job)
		return;
	file->state = FILE_COMMITTING;
	file->flusher.is_paused = true;
	/* On a shared block device, the next pipe continues where this one ends. */
	file->output.should_stay_open =
		file->sink.sharing == SINK_SHARED && file->write_mode == WRITE_DEVICE;
	fsync_batch_submit(file->context->fsync_batch, &file->commit);
}

static void finish_commit(struct sink_file *file)
{
	if (!file->output.error) {
		record_content(file);
		file->committed_bytes = file->sink.written_bytes;
	} else if (write_mode_is_in_place(file->output.write_mode)) {
		sink_fail_flush(&file->sink, error_copy(file->output.error));
	}
	enter_idle_state(file);
	finish_pipe(file);
}

/* Returns true once `output` has the offset at which the pipe starts. */
static bool poll_start_offset(struct sink_file *file, enum write_mode write_mode)
{
	enum kept_file_result result = kept_file_poll(&file->kept, file->real_path);

	if (result == KEPT_FILE_EXAMINE) {
		file->plan = (struct write_plan){ .write_mode = write_mode };
		start_job(file, run_examine_job);
	}
	return result == KEPT_FILE_READY;
}

static void write_byte_pipe(struct sink_file *file)
{
	struct sink *sink = &file->sink;
	bool is_open = atomic_file_is_open(&file->output);
	bool is_inherited = file->output.is_inherited;
	enum write_mode write_mode = select_write_mode(file);
	bool should_open = !is_open || file->output.write_mode != write_mode;

	if (!poll_start_offset(file, write_mode))
		return;
	if (!is_open && !try_acquire_permit(file))
		return;
	if (should_open || has_pending_output(sink)) {
		file->plan = (struct write_plan){ .should_close_first = is_open && should_open,
						  .should_open = should_open,
						  .write_mode = write_mode };
		move_pending_output(file);
		start_job(file, run_write_job);
		return;
	}
	if (sink->state != SINK_COMMITTING)
		return;
	/* Without group commit, many small pipes to stdout would wait for the disk one by one. */
	if (is_inherited && file->committed_bytes == sink->written_bytes)
		finish_pipe(file);
	else if (!is_inherited || !sink_lock_defer_commit(sink))
		submit_commit(file);
}

static void write_message_pipe(struct sink_file *file)
{
	if (file->log_writer.state == LOG_WRITER_READY_TO_COMMIT) {
		submit_commit(file);
	} else if (log_writer_plan_job(&file->log_writer, must_keep_content(file), &file->plan)) {
		byte_queue_move_all(&file->write_buffer, &file->sink.pending);
		start_job(file, run_log_job);
	}
}

/* Removes a temporary file. Output in place cannot be rolled back, so pending data is written. */
static void discard_output(struct sink_file *file)
{
	bool is_open = atomic_file_is_open(&file->output);
	bool is_in_place = is_open && write_mode_is_in_place(file->output.write_mode);
	/* Each pipe opens such a device again, and so starts at offset 0. */
	bool is_unshared_device = file->write_mode == WRITE_DEVICE &&
				  file->sink.sharing != SINK_SHARED && !file->output.is_inherited;

	if (is_in_place)
		move_pending_output(file);
	bool has_data = file->hole_size > 0 || file->write_buffer.size > 0;

	file->plan = (struct write_plan){ .should_close_first = !has_data };
	if (has_data || (is_open && (!is_in_place || is_unshared_device)))
		start_job(file, run_write_job);
	else
		finish_pipe(file);
}

/* A device or an inherited file gets the archive of a directory as it is. */
static bool is_extracting(const struct sink_file *file)
{
	return file->write_mode != WRITE_DEVICE &&
	       pipe_info_is_directory(sink_get_current_pipe(&file->sink)->info);
}

static void write_directory_pipe(struct sink_file *file)
{
	struct atomic_file *output = &file->output;
	const struct pipe *pipe = sink_get_current_pipe(&file->sink);
	bool is_continuable = sink_get_current_reporter(&file->sink) || pipe_is_repeatable(pipe);

	if (!file->directory_writer && must_keep_content(file)) {
		output->error = error_create(ERROR_REFUSED,
					     "%s holds another pipe, to which a directory cannot "
					     "be appended (-d DIR separates them)",
					     output->path);
		finish_pipe(file);
		return;
	}
	if (!file->directory_writer && file->sink.state != SINK_DISCARDING &&
	    !kept_file_poll_lock(&file->kept, file->real_path))
		return;
	if (!file->directory_writer)
		file->directory_writer = directory_writer_create(
			&file->kept,
			&(struct atomic_directory_config){
				.directory = output->directory,
				.subdirectory = output->subdirectory,
				.name = output->name,
				.path = output->path,
				.path_hash = output->path_hash,
				.trust = output->trust,
				.repeatable_pipe = is_continuable ? pipe->info : nullptr,
				.has_journal = pipe_is_repeatable(pipe),
				/* Unlike a file, a tree needs --force at a user's path too. */
				.can_replace = file->set->logs.write_mode == WRITE_REPLACE });
	if (!directory_writer_advance(file->directory_writer, &output->error))
		return;
	file->directory_writer = nullptr;
	if (!output->error && file->sink.state == SINK_COMMITTING)
		record_content(file);
	finish_pipe(file);
}

static void advance_sink(struct sink *sink)
{
	struct sink_file *file = CONTAINER_OF(sink, struct sink_file, sink);
	bool is_log = file->write_mode != WRITE_DEVICE &&
		      sink_get_current_pipe(sink)->info->kind != PIPE_BYTES;

	kept_file_handle_requests(&file->kept);
	if (file->state == FILE_COMMITTING && file->commit.is_done) {
		finish_commit(file);
	} else if (file->state != FILE_IDLE) {
		return;
	} else if (file->output.error) {
		finish_pipe(file);
	} else if (is_log && (sink->state != SINK_DISCARDING || sink->pending.size > 0)) {
		write_message_pipe(file); /* complete messages are kept even if their pipe fails */
	} else if (log_file_is_open(&file->log_writer.file)) {
		file->plan = (struct write_plan){ .should_close_last = true };
		start_job(file, run_log_job);
	} else if (is_extracting(file)) {
		write_directory_pipe(file);
	} else if (sink->state == SINK_DISCARDING) {
		discard_output(file);
	} else {
		write_byte_pipe(file);
	}
}

static void schedule_flush(struct sink *sink, bool is_urgent)
{
	struct sink_file *file = CONTAINER_OF(sink, struct sink_file, sink);

	if (is_urgent || file->write_mode != WRITE_DEVICE)
		file_flusher_schedule(&file->flusher, is_urgent);
}

static uint64_t get_max_hole_size(const struct sink *sink)
{
	const struct sink_file *file = CONTAINER_OF(sink, struct sink_file, sink);

	if (is_extracting(file))
		return 0;
	if (file->write_mode != WRITE_DEVICE)
		return PIPE_MAX_HOLE_BYTES;
	return MAX(file->zeroing_size, sink->pending_hole_size);
}

static void destroy_sink(struct sink *sink)
{
	struct sink_file *file = CONTAINER_OF(sink, struct sink_file, sink);

	if (file->real_path)
		RB_REMOVE(sink_file_tree, &file->set->files, file);
	file_flusher_clear(&file->flusher);
	log_writer_release_permit(&file->log_writer);
	atomic_file_clear(&file->output);
	free(file->real_path);
	free(file->resumable_origin_name);
	free(file);
}

/* The caller initializes `output` and sets `sink.label`. */
static struct sink_file *create_sink(struct sink_file_set *set, enum write_mode write_mode)
{
	static const struct sink_type type = { advance_sink, destroy_sink, MIB, schedule_flush,
					       get_max_hole_size };
	struct sink_file *file = NEW(struct sink_file);
	struct sink *sink = &file->sink;

	*file = (struct sink_file){
		.context = set->logs.context,
		.set = set,
		.write_mode = write_mode,
		.zeroing_size = MIN_ZEROING_SIZE,
		.commit = { .file = &file->output, .owner = &sink->task },
		.permit.task = &sink->task,
		.kept = { .context = set->logs.context, .sink = sink, .output = &file->output },
		.log_writer = { .file.output = &file->output,
				.set = &set->logs,
				.sink = sink,
				.permit.task = &sink->task },
	};
	sink_init(sink, &type, file->context->engine->scheduler);
	sink->sharing = SINK_SHAREABLE;
	file_flusher_init(&file->flusher, file->context, sink, &file->output);
	byte_queue_init(&file->write_buffer);
	return file;
}

static struct sink_file *find_sink(struct sink_file_set *set, char *real_path)
{
	struct sink_file key; /* not zeroed: it is large, and only `real_path` is compared */

	key.real_path = real_path;
	return RB_FIND(sink_file_tree, &set->files, &key);
}

/* One pipe's final name must not be another's temporary name, NAME.partial. */
static void avoid_partial_name_conflict(struct sink_file *file)
{
	size_t length = strlen(file->real_path);
	size_t stem_length = length - MIN(length, strlen(PARTIAL_SUFFIX));
	char *path = text_format("%s%s", file->real_path, PARTIAL_SUFFIX);

	if (find_sink(file->set, path))
		atomic_file_avoid_partial_name(&file->output);
	if (strcmp(file->real_path + stem_length, PARTIAL_SUFFIX) == 0) {
		path[stem_length] = '\0';
		struct sink_file *stem_file = find_sink(file->set, path);

		if (stem_file)
			atomic_file_avoid_partial_name(&stem_file->output);
	}
	free(path);
}

struct sink *sink_file_open(struct sink_file_set *set, const struct sink_file_config *config)
{
	char *real_path = text_format("%s/%s%s%s", config->real_directory,
				      config->subdirectory ? config->subdirectory : "",
				      config->subdirectory ? "/" : "", config->name);
	struct sink_file *file = find_sink(set, real_path);

	if (file) {
		free(real_path);
		/* The user chose this file for another pipe, whose data must not be replaced. */
		if (file->output.trust == PATH_FROM_USER)
			file->sink.sharing = SINK_SHARED;
		return sink_retain(&file->sink);
	}
	file = create_sink(set, config->write_mode);
	/* Each pipe replaces the file, so the messages of two pipes must not interleave. */
	if (config->trust == PATH_FROM_PEER && config->write_mode == WRITE_REPLACE &&
	    !file->context->is_persistent)
		file->sink.sharing = SINK_EXCLUSIVE;
	atomic_file_init(&file->output, config->directory, config->subdirectory, config->name,
			 real_path, config->trust);
	file->sink.label = file->output.path;
	file->real_path = real_path;
	file->sink.can_keep_data = true;
	RB_INSERT(sink_file_tree, &set->files, file);
	avoid_partial_name_conflict(file);
	return &file->sink;
}

struct sink *sink_file_create_inherited(struct sink_file_set *set, int fd, const char *label)
{
	struct sink_file *file = create_sink(set, WRITE_DEVICE);

	atomic_file_init_inherited(&file->output, fd, label);
	file->sink.label = file->output.path;
	return &file->sink;
}

void sink_file_reopen_all(struct sink_file_set *set)
{
	struct sink_file *file;

	RB_FOREACH (file, sink_file_tree, &set->files) {
		file->log_writer.should_reopen = true;
		task_wake(&file->sink.task);
	}
}
