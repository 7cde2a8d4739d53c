#include "endpoint/source.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "endpoint/fd_reader.h"
#include "endpoint/prefix_hasher.h"
#include "os/drain.h"
#include "os/file_metadata.h"
#include "pipe/source_prefixes.h"
#include "pipe/zero_scanner.h"

/* A full queue that has not been empty for this long means a slow receiver, and not a burst. */
constexpr uint64_t OVERFLOW_DELAY_NS = 250 * MILLISECOND;
constexpr uint64_t BEST_EFFORT_QUEUE_BYTES = 4 * MIB;

/* Holes take no memory, so only this limit applies backpressure to a source of zeroes. */
constexpr uint64_t MAX_QUEUED_HOLE_BYTES = 64 * MIB;

/* How long a pipe may stay open after its command has exited, before a daemon is assumed. */
constexpr uint64_t EOF_TIMEOUT_NS = SECOND;

/* The output after a command's exit up to which backpressure restarts EOF_TIMEOUT_NS. */
constexpr uint64_t MAX_TRAILING_BYTES = 4 * MIB;

/*
 * READING -> AT_EOF -> CLOSED. A failure or a signal leads from either state to CLOSED. The source
 * of a rewindable pipe stays AT_EOF, with its input open, and pipe_rewind() leads back to READING.
 */
enum source_state : uint8_t {
	SOURCE_READING,
	SOURCE_AT_EOF, /* the pipe ends once the command, if any, has exited */
	SOURCE_CLOSED, /* the input is released; only the result is pending */
};

struct source {
	struct task task;
	LIST_ENTRY(source) entry;
	struct source_context *context;
	struct pipe *pipe;
	struct send_tracker *tracker; /* nullptr for the reverse half of a connection */
	struct fd_reader reader;
	struct message_splitter splitter;
	struct zero_scanner zero_scanner;
	struct duplex_socket *duplex;
	struct child *child;
	struct prefix_hasher *hasher;      /* while the tracker is verifying */
	struct prefix_hasher *pass_hasher; /* for the late receivers of a rewindable pipe */
	uint64_t base_offset;              /* of a seekable pipe's first byte in the file */
	bool has_seeked;
	bool is_pass_pending; /* a relay has requested digests since the last rewind */
	uint64_t last_empty_ns;
	uint64_t last_progress_ns; /* of the receiver, or when it last had no backlog */
	uint64_t last_dequeued_bytes, last_consumed_bytes;
	uint64_t eof_deadline_ns; /* 0 unless EOF_TIMEOUT_NS runs; NEVER once the wait is logged */
	uint64_t eof_limit_bytes; /* from source_limit_eof_wait(), or 0 */
	enum exit_policy exit_policy;
	bool is_reader_closed;
	enum source_state state;
};

static const struct limits *get_limits(const struct source *source)
{
	return &source->context->engine->limits;
}

static bool is_writable(const struct source *source)
{
	return source->tracker ? send_tracker_is_writable(source->tracker)
			       : source->pipe->state == PIPE_OPEN;
}

void source_set_error(struct source *source, struct error *error)
{
	if (error && source->tracker) {
		send_tracker_fail(source->tracker, error);
	} else if (error) {
		pipe_abort(source->pipe, "%s", error->message);
		free(error);
	}
}

static void stop_hashing(struct source *source)
{
	prefix_hasher_destroy(source->hasher);
	source->hasher = nullptr;
}

/* The sender counts the messages that it has read and lost; this is the rest of the loss. */
static void log_unread_input(const struct source *source)
{
	const struct pipe *pipe = source->pipe;

	if (source->reader.descriptor.kind != DESCRIPTOR_PIPE || !source->tracker ||
	    pipe->info->kind == PIPE_BYTES || !pipe_info_is_acknowledged(pipe->info) ||
	    !(pipe->is_interrupted || pipe->reports_durability || pipe->min_join_timeout_ns > 0))
		return;
	size_t size = drain_count_unread_bytes(source->reader.descriptor.fd);

	if (size > 0)
		log_error(source->context->engine->log,
			  "%s: %s of further input was not read from the source", pipe->info->name,
			  units_format_size(size).text);
}

static void advance_state(struct source *source, enum source_state state)
{
	stop_hashing(source);
	if (source->state == SOURCE_READING && state == SOURCE_CLOSED)
		log_unread_input(source);
	if (!source->is_reader_closed &&
	    (state == SOURCE_CLOSED || !pipe_is_rewindable(source->pipe))) {
		fd_reader_close(&source->reader, source->duplex != nullptr);
		source->is_reader_closed = true;
	}
	source->state = state;
	if (state != SOURCE_CLOSED)
		return;
	prefix_hasher_destroy(source->pass_hasher);
	source->pass_hasher = nullptr;
	if (source->child)
		child_remove_waiter(source->child, &source->task);
	source->child = nullptr;
	message_splitter_clear(&source->splitter);
}

static bool has_hole_backlog(const struct pipe *pipe)
{
	return pipe_has_hole_backlog(pipe, pipe->dequeued.bytes, pipe->consumed.bytes);
}

/* Whether the pipe has data that waits for the receiver. A link reports no progress after END. */
static bool has_backlog(const struct pipe *pipe)
{
	return pipe->is_started &&
	       (pipe->queue.size > 0 || (pipe->state == PIPE_OPEN && has_hole_backlog(pipe)));
}

/* A relay takes no data while its group verifies kept data, and it alone sees that progress. */
static bool poll_group_verification(struct source *source)
{
	const struct pipe *pipe = source->pipe;
	bool is_hashing = source_prefixes_is_requested(pipe);

	source->is_pass_pending =
		is_hashing || (source->is_pass_pending && !pipe->passes.is_rewind_pending);
	return is_hashing || (source->is_pass_pending && pipe->passes.is_idle);
}

static void record_progress(struct source *source)
{
	const struct pipe *pipe = source->pipe;
	uint64_t now_ns = task_get_time(&source->task);
	/* A blocked sink hardly stops holes, and one that writes a long hole stops all data. */
	bool is_progressing =
		pipe->consumed.bytes != source->last_consumed_bytes ||
		(pipe->dequeued.bytes != source->last_dequeued_bytes && !has_hole_backlog(pipe));

	if (pipe->queue.size == 0 || source->last_empty_ns == 0)
		source->last_empty_ns = now_ns;
	if (poll_group_verification(source) || is_progressing || !has_backlog(pipe))
		source->last_progress_ns = now_ns;
	if (source->tracker && send_tracker_is_verifying(source->tracker))
		source->last_progress_ns =
			MAX(source->last_progress_ns, source->tracker->verifier.last_progress_ns);
	source->last_dequeued_bytes = pipe->dequeued.bytes;
	source->last_consumed_bytes = pipe->consumed.bytes;
}

static size_t get_free_space(const struct source *source)
{
	const struct pipe *pipe = source->pipe;
	uint64_t max_queue_bytes = get_limits(source)->max_queue_bytes;

	if (max_queue_bytes == 0 && pipe->info->is_best_effort)
		max_queue_bytes = BEST_EFFORT_QUEUE_BYTES;
	if (max_queue_bytes)
		return pipe_get_free_space_within(pipe, max_queue_bytes);
	if (pipe_get_queued_bytes(pipe) > pipe->queue.size + MAX_QUEUED_HOLE_BYTES)
		return 0;
	size_t size = pipe_get_free_space(pipe);

	/* Refilling the queue after every dequeue would make every read small. */
	return size >= MIN(pipe->queue.size, get_limits(source)->read_size) ? size : 0;
}

/* Backpressure loses no data of a file, so a file never overflows. */
static bool poll_overflow(struct source *source)
{
	return source->reader.descriptor.kind != DESCRIPTOR_STORAGE &&
	       (source->pipe->info->is_best_effort ||
		get_limits(source)->overflow_policy == OVERFLOW_CLOSE) &&
	       task_poll_deadline(&source->task, source->last_empty_ns + OVERFLOW_DELAY_NS);
}

static void log_omitted_entries(const struct source *source)
{
	char *notice = tree_archiver_format_notice(source->reader.archiver);

	if (notice)
		log_notice(source->context->engine->log, "%s: %s", source->pipe->info->name,
			   notice);
	free(notice);
}

/* Takes ownership of `buffer`. */
static void write_buffer(struct source *source, struct slice buffer,
			 void (*write_chunk)(struct pipe *, struct chunk))
{
	struct pipe *pipe = source->pipe;

	if (pipe->state != PIPE_OPEN) {
		slice_release(&buffer);
	} else if (pipe_can_write_hole(pipe, buffer.size)) {
		zero_scanner_write_data(&source->zero_scanner, pipe, buffer);
		if (zero_scanner_is_in_hole(&source->zero_scanner, pipe))
			fd_reader_expect_hole(&source->reader);
	} else {
		message_splitter_set_input(&source->splitter, buffer);
		for (struct chunk chunk; message_splitter_next_chunk(&source->splitter, &chunk);)
			write_chunk(pipe, chunk);
	}
}

static void read_chunks(struct source *source, size_t size,
			void (*write_chunk)(struct pipe *, struct chunk))
{
	size_t offset;
	struct slice buffer = message_splitter_allocate_buffer(&source->splitter, size, &offset);
	struct error *error = nullptr;
	enum fd_read_result result =
		fd_reader_read(&source->reader, source->context, &buffer, offset, &error);

	if (source->reader.skipped_bytes > 0)
		zero_scanner_write_hole(&source->zero_scanner, source->pipe,
					source->reader.skipped_bytes);
	source_set_error(source, error);
	if (result == FD_READ_END && source->reader.archiver)
		log_omitted_entries(source);
	if (result == FD_READ_END)
		advance_state(source, SOURCE_AT_EOF);
	if (result != FD_READ_DATA)
		return;
	write_buffer(source, buffer, write_chunk);
	if (source->reader.descriptor.kind == DESCRIPTOR_STORAGE)
		task_wake(&source->task);
}

static void read_input(struct source *source)
{
	size_t io_size = get_limits(source)->read_size;

	/* The writer of a kernel pipe can continue only while a read leaves most of the buffer. */
	if (source->reader.descriptor.kind == DESCRIPTOR_PIPE)
		io_size = MIN(io_size, PIPE_CHUNK_SIZE);
	size_t size = MIN(get_free_space(source), io_size);

	if (size == 0 && !poll_overflow(source))
		fd_reader_pause(&source->reader);
	else if (!fd_reader_poll(&source->reader))
		return;
	else if (size > 0)
		read_chunks(source, size, pipe_write_chunk);
	else if (source->pipe->info->is_best_effort)
		read_chunks(source, io_size, pipe_drop_chunk);
	else
		source_set_error(
			source,
			error_create(ERROR_LIMIT,
				     "the send queue of %s overflowed (--queue, --overflow)",
				     units_format_size(source->pipe->queue.size).text));
}

static struct prefix_hasher *create_hasher(struct source *source, struct rewind_index *rewind_index)
{
	const struct tree_archiver *archiver = source->reader.archiver;

	return prefix_hasher_create(&(struct prefix_hasher_config){
		.pool = source->context->disk_pool,
		.owner = &source->task,
		.fd = source->reader.descriptor.fd,
		.base_offset = source->base_offset,
		.stream = archiver ? tree_archiver_get_stream(tree_archiver_clone(archiver))
				   : nullptr,
		.source_size = source->pipe->info->size,
		.rewind_index = rewind_index });
}

static void hash_for_late_receivers(struct source *source)
{
	struct prefix prefix;

	if (source->state == SOURCE_CLOSED || !source_prefixes_is_requested(source->pipe))
		return;
	/* After a seek over kept data, the rewind index does not describe the source. */
	if (send_tracker_is_verifying(source->tracker))
		return;
	if (seek_needs_kept_data(source->pipe->seek)) {
		source_prefixes_append(source->pipe, nullptr);
		return;
	}
	if (!source->pass_hasher)
		source->pass_hasher = create_hasher(source, source->pipe->rewind_index);
	enum hasher_result result = prefix_hasher_poll(source->pass_hasher, &prefix);

	if (result != HASHER_AGAIN)
		source_prefixes_append(source->pipe, result == HASHER_PREFIX ? &prefix : nullptr);
}

/* A read error only ends the prefix here. Reading the data reports it. */
static void hash_input(struct source *source)
{
	struct prefix_verifier *verifier = &source->tracker->verifier;
	struct prefix prefix;

	while (prefix_verifier_needs_segment(verifier, source->pipe)) {
		if (!source->hasher)
			source->hasher = create_hasher(source, nullptr);
		enum hasher_result result = prefix_hasher_poll(source->hasher, &prefix);

		if (result == HASHER_AGAIN)
			return;
		if (result == HASHER_FAILED)
			prefix_verifier_end_source(verifier);
		else
			prefix_verifier_add_source_prefix(verifier, &prefix,
							  task_get_time(&source->task));
	}
}

/* Returns true once the reader is at the offset from which the pipe continues. */
static bool poll_read_offset(struct source *source)
{
	if (!source->pipe->is_seekable || source->has_seeked)
		return true;
	if (send_tracker_is_verifying(source->tracker)) {
		hash_input(source);
		return false;
	}
	stop_hashing(source);
	/*
	 * A subscriber with kept data consumes nothing before the seek or END, and no seek follows
	 * the end. So a short archive must not end behind data that waits for credit.
	 */
	if (source->reader.archiver && !source->pipe->has_seek && source->pipe->queue.size > 0 &&
	    source->pipe->written.bytes <= PREFIX_MIN_SEGMENT_SIZE)
		return false;
	if (!seek_needs_kept_data(source->pipe->seek))
		return true;
	if (!fd_reader_poll(&source->reader))
		return false;
	source->has_seeked = true;
	source_set_error(source,
			 fd_reader_seek(&source->reader,
					source->base_offset + source->pipe->seek->prefix.size));
	if (source->pipe->seek->is_delta)
		source->reader.encoder =
			delta_create_encoder(tree_archiver_get_units(source->reader.archiver),
					     source->tracker->kept_units);
	source->tracker->kept_units = nullptr;
	return is_writable(source);
}

static void end_pipe(struct source *source)
{
	int status = source->child ? child_get_exit_status(source->child) : STATUS_NONE;

	if (source->child && status == STATUS_NONE)
		return;
	if (status > 0 && source->exit_policy == EXIT_POLICY_FAIL_PIPE) {
		struct error *cause = child_create_exit_error(source->child);

		source_set_error(source,
				 error_create(cause->code, "at the source, %s", cause->message));
		source->pipe->status = status;
		free(cause);
		return;
	}
	struct chunk last_chunk;
	enum message_eof_status eof_status =
		message_splitter_handle_eof(&source->splitter, &last_chunk);

	if (eof_status == MESSAGE_EOF_UNTERMINATED)
		pipe_write_chunk(source->pipe, last_chunk);
	if (source->child)
		child_release(source->child);
	if (eof_status == MESSAGE_EOF_TRUNCATED)
		source_set_error(
			source,
			error_create(
				ERROR_INVALID,
				"end of file inside a message: its --framed length is too large"));
	else
		pipe_end(source->pipe, status);
}

/* Cancels the pipe and returns true if its consumer has been blocked for --block-timeout. */
static bool poll_block_timeout(struct source *source)
{
	uint64_t timeout_ns = get_limits(source)->block_out_timeout_ns;

	if (!has_backlog(source->pipe) ||
	    !task_poll_deadline(&source->task,
				compute_deadline(source->last_progress_ns, timeout_ns)))
		return false;
	pipe_cancel(source->pipe, "sending to the receiver blocked for %s (--block-timeout)",
		    units_format_duration(timeout_ns).text);
	return true;
}

static struct error *pop_reverse_result(struct pipe *reverse)
{
	for (const struct response *response; (response = pipe_peek_response(reverse));
	     pipe_pop_response(reverse)) {
		if (response->kind == RESPONSE_COMPLETE)
			return nullptr;
		if (response->kind == RESPONSE_FAILED)
			return error_create(ERROR_REMOTE, "%s", response->reason);
	}
	return error_create(ERROR_REMOTE,
			    "the reverse direction of the connection was not delivered");
}

static void finish_source(struct source *source)
{
	struct error *error = source->tracker ? send_tracker_close(source->tracker)
					      : pop_reverse_result(source->pipe);

	advance_state(source, SOURCE_CLOSED);
	if (source->duplex && error)
		duplex_socket_abort(source->duplex, error->message);
	if (source->duplex)
		duplex_socket_detach_task(source->duplex, &source->task);
	pipe_detach_producer(source->pipe);
	LIST_REMOVE(source, entry);
	task_cancel(&source->task);
	task_wake(source->context->engine->transfers.idle_task);
	free(error);
	free(source);
}

/* Gives the pipe to a reader that outlives this program, so that its writer gets no SIGPIPE. */
static struct error *discard_remaining_input(struct source *source)
{
	int fd = source->reader.descriptor.fd;
	struct child_descriptor redirections[] = { { fd, STDIN_FILENO },
						   { -1, STDOUT_FILENO },
						   { -1, STDERR_FILENO } };
	struct child_spec spec = { .role = CHILD_SINK,
				   .shell_command = "cd / && exec /bin/cat",
				   .descriptors = redirections,
				   .descriptor_count = COUNT_OF(redirections),
				   .stdin_write_fd = -1 };
	struct error *error = nullptr;

	fcntl(fd, F_SETFL, 0); /* clears O_NONBLOCK */
	struct child *reader = child_spawn(source->context->spawner, &spec, &source->task, &error);

	if (!reader)
		return error;
	child_release(reader);
	child_remove_waiter(reader, &source->task);
	return nullptr;
}

/* Whether the descriptor has neither data nor a pending EOF. */
static bool is_input_idle(const struct source *source)
{
	return !descriptor_is_ready(source->reader.descriptor.fd, POLLIN);
}

/* Starts EOF_TIMEOUT_NS unless it is running, and returns whether it has expired. */
static bool poll_eof_timeout(struct source *source)
{
	if (source->eof_deadline_ns == 0)
		source->eof_deadline_ns = task_get_time(&source->task) + EOF_TIMEOUT_NS;
	return task_poll_deadline(&source->task, source->eof_deadline_ns);
}

/* Ends a reply that a background process keeps open after its command has exited. */
static void enforce_eof_limit(struct source *source)
{
	bool is_below_limit = source->pipe->written.bytes < source->eof_limit_bytes;

	/* A filter behind the command, as in `> >(gzip)`, cannot finish under backpressure. */
	if (is_below_limit && get_free_space(source) == 0 && !is_input_idle(source)) {
		source->eof_deadline_ns = 0;
		return;
	}
	if (!poll_eof_timeout(source))
		return;
	bool has_writer = !descriptor_is_ready(source->reader.descriptor.fd, 0);

	if (!has_writer || (is_below_limit && !is_input_idle(source)))
		return;
	log_notice(
		source->context->engine->log,
		"%s: the command has exited; discarding further output of its background processes",
		source->pipe->info->name);
	source_set_error(source, discard_remaining_input(source));
	advance_state(source, SOURCE_AT_EOF);
}

/* The background process of a source command may have more data, so only its EOF ends the pipe. */
static void log_eof_wait(struct source *source)
{
	if (!poll_eof_timeout(source) || !is_input_idle(source))
		return;
	log_notice(source->context->engine->log,
		   "%s: the command has exited; waiting for a background process to close its "
		   "output (redirect a daemon's output to /dev/null)",
		   source->pipe->info->name);
	source->eof_deadline_ns = NEVER;
}

/* Returns false while a read at the old offset is still running. */
static bool poll_rewind(struct source *source)
{
	struct pipe *pipe = source->pipe;
	struct fd_reader *reader = &source->reader;

	if (!pipe->passes.is_rewind_pending || pipe->state != PIPE_OPEN ||
	    source->state == SOURCE_CLOSED)
		return true;
	if (!fd_reader_poll(reader))
		return false;
	pipe->passes.is_rewind_pending = false;
	source->state = SOURCE_READING;
	source->zero_scanner = (struct zero_scanner){};
	source_set_error(source, fd_reader_seek(reader, source->base_offset + pipe->written.bytes));
	return true;
}

/* Returns false if the source has given up on its receivers, and must not wait for a result. */
static bool produce_data(struct source *source)
{
	struct pipe *pipe = source->pipe;

	record_progress(source);
	hash_for_late_receivers(source);
	if (!poll_rewind(source))
		return true;
	if (source->duplex && source->duplex->error)
		pipe_cancel(pipe, "%s", source->duplex->error);
	if (source->state == SOURCE_READING && is_writable(source) && poll_read_offset(source))
		read_input(source);
	if (source->state == SOURCE_READING && source->eof_limit_bytes)
		enforce_eof_limit(source);
	else if (source->state == SOURCE_READING && source->child &&
		 child_get_exit_status(source->child) != STATUS_NONE)
		log_eof_wait(source);
	if (source->state == SOURCE_AT_EOF && is_writable(source))
		end_pipe(source);
	bool is_timed_out = poll_block_timeout(source);

	if (pipe->state == PIPE_ABORTED && source->duplex)
		duplex_socket_abort(source->duplex, pipe->reason);
	if (!is_writable(source) && !(pipe_is_rewindable(pipe) && pipe->state == PIPE_ENDED))
		advance_state(source, SOURCE_CLOSED);
	return !is_timed_out;
}

static void source_run_task(struct task *task)
{
	struct source *source = CONTAINER_OF(task, struct source, task);
	bool is_finished = source->pipe->is_consumer_detached || !produce_data(source);

	if (source->tracker)
		send_tracker_update(source->tracker);
	if (is_finished || (source->tracker && source->tracker->state == SEND_FINISHED))
		finish_source(source);
}

struct source *source_create(struct source_context *context, const struct source_config *config)
{
	struct source *source = NEW(struct source);
	struct descriptor descriptor = config->descriptor;

	*source = (struct source){ .context = context, .duplex = config->duplex };
	task_init(&source->task, context->engine->scheduler, source_run_task);
	if (config->duplex) {
		duplex_socket_attach_task(config->duplex, &source->task);
		descriptor = descriptor_wrap_private(config->duplex->fd, DESCRIPTOR_SOCKET);
	}
	fd_reader_init(&source->reader, &source->task, descriptor, config->path);
	if (config->archiver)
		fd_reader_attach_archiver(&source->reader, config->archiver);
	source->is_reader_closed = descriptor.fd < 0;
	if (source->is_reader_closed)
		source->state = SOURCE_AT_EOF;
	LIST_INSERT_HEAD(&context->sources, source, entry);
	task_wake(&source->task);
	return source;
}

static void describe_directory(struct pipe_info *info, int fd)
{
	struct stat status = {};

	fstat(fd, &status);
	file_metadata_attach(info, &status);
	attribute_list_add_directory(&info->attributes,
				     &(struct file_owner){ status.st_uid, status.st_gid });
}

static void mark_seekable(struct source *source)
{
	const struct pipe_info *info = source->pipe->info;

	if (info->kind != PIPE_BYTES || info->size == SIZE_UNKNOWN ||
	    !pipe_info_is_acknowledged(info))
		return;
	off_t offset = info->size > PREFIX_MIN_SEGMENT_SIZE
			       ? lseek(source->reader.descriptor.fd, 0, SEEK_CUR)
			       : 0;

	source->pipe->is_seekable = offset >= 0;
	source->base_offset = (uint64_t)offset;
}

struct pipe *source_open_pipe(struct source *source, const struct pipe_info *info,
			      const struct send_tracker_config *config)
{
	struct engine_context *engine = source->context->engine;
	struct source_snapshot *snapshot = source->reader.snapshot;
	struct send_tracker_config tracker_config = *config;
	struct pipe_info local_info = *info;
	uint8_t attributes[ATTRIBUTE_LIST_MAX_SIZE];

	local_info.uuid = engine_context_generate_uuid(engine);
	local_info.origin = engine->node;
	if (snapshot) {
		attribute_list_relocate(&local_info.attributes, attributes);
		file_metadata_attach(&local_info, &snapshot->status);
		snapshot->allows_growth = info->kind != PIPE_BYTES;
	}
	if (source->reader.archiver) {
		attribute_list_relocate(&local_info.attributes, attributes);
		describe_directory(&local_info, source->reader.descriptor.fd);
	}
	tracker_config.splitter = &source->splitter;
	source->splitter.kind = info->kind;
	source->tracker = send_tracker_create(engine, &local_info, &source->task, &tracker_config);
	source->pipe = source->tracker->pipe;
	if (snapshot)
		mark_seekable(source);
	else if (source->reader.archiver)
		source->pipe->is_seekable = pipe_info_is_acknowledged(info);
	/* Most clients send first, and their request can then share a write with the OPEN frame. */
	if (source->duplex)
		watch_assume_ready(&source->reader.watch, READABLE);
	return source->pipe;
}

void source_enable_rewind(struct source *source)
{
	const struct fd_reader *reader = &source->reader;

	if (!pipe_info_allows_rewind(source->pipe->info) || !(reader->snapshot || reader->archiver))
		return;
	off_t offset = reader->archiver ? 0 : lseek(reader->descriptor.fd, 0, SEEK_CUR);

	if (offset < 0)
		return;
	source->base_offset = (uint64_t)offset;
	pipe_enable_rewind(source->pipe);
}

void source_attach_reverse_pipe(struct source *source, struct pipe *forward)
{
	source->pipe = pipe_claim_reverse(forward, &source->task, &source->context->engine->memory);
}

void source_attach_child(struct source *source, struct child *child, enum exit_policy policy)
{
	source->child = child;
	source->exit_policy = policy;
}

struct task *source_get_task(struct source *source)
{
	return &source->task;
}

void source_limit_eof_wait(struct source_context *context, const struct transfer_batch *batch)
{
	struct source *source;

	LIST_FOREACH (source, &context->sources, entry) {
		if (!source->tracker || source->tracker->config.batch != batch ||
		    source->state != SOURCE_READING || source->eof_limit_bytes)
			continue;
		source->eof_limit_bytes = source->pipe->written.bytes +
					  drain_count_unread_bytes(source->reader.descriptor.fd) +
					  MAX_TRAILING_BYTES;
		task_wake(&source->task);
	}
}

void source_abort_connections(struct source_context *context, const char *reason)
{
	struct source *source;

	LIST_FOREACH (source, &context->sources, entry)
		if (source->duplex)
			duplex_socket_abort(source->duplex, reason);
}

bool source_is_any_blocked(const struct source_context *context)
{
	const struct source *source;

	LIST_FOREACH (source, &context->sources, entry)
		if (source->pipe->is_blocked)
			return true;
	return false;
}
