#include "endpoint/source_set.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "endpoint/delivery.h"
#include "endpoint/sink_socket.h"
#include "endpoint/source.h"
#include "group/group_config.h"
#include "net/listener.h"
#include "os/block_device.h"
#include "os/file_system.h"
#include "pipe/manifest_table.h"

constexpr uint64_t STALL_CHECK_INTERVAL_NS = 250 * MILLISECOND;

/*
 * The window of files in flight. A file's weight is its size, clamped: many small files hide the
 * round-trip time, and few large ones avoid disk seeks.
 */
constexpr uint64_t MIN_FILE_WEIGHT = 64 * KIB;
constexpr uint64_t MAX_FILE_WEIGHT = 4 * MIB;
constexpr uint64_t MAX_SENDING_WEIGHT = 16 * MIB;
constexpr uint64_t MAX_UNCONFIRMED_FILES = 4096;
constexpr unsigned MAX_WINDOW_SHIFT = 12;

/* Opens a batch of files in a worker thread, so that they share one handoff. */
struct open_job {
	struct job job;
	struct task *owner; /* nullptr once the files are no longer needed */
	bool is_done;
	size_t count, started_count;
	struct {
		const char *path;
		int result; /* as from open_path() */
	} files[MAX_SENDING_WEIGHT / MIN_FILE_WEIGHT];
};

struct queued_file {
	const struct source_spec *spec;
	uint64_t size; /* at start-up */
};

struct source_listener {
	struct listener *listener;
	const struct source_spec *spec;
};

struct source_set {
	struct task task;
	struct task *owner;
	struct source_context *context;
	struct sink_context *sink_context; /* for the reverse half of a connection */
	struct source_set_config config;
	struct port port;
	struct transfer_batch *file_batch;
	struct transfer_batch *other_batch;
	struct source_listener *listeners;
	size_t listener_count;
	bool is_start_pending;
	struct queued_file *file_queue;
	size_t queued_file_count, started_file_count;
	struct open_job *open_job; /* for the next files of `file_queue`, or nullptr */
	size_t max_open_files;
	unsigned window_shift; /* doubles the window while all files in it are blocked */
	uint64_t stall_check_ns;
	uint64_t stall_check_bytes;
	struct stat link_file_status; /* of stdout, if that is the link */
};

constexpr struct descriptor NO_DESCRIPTOR = { .fd = -1, .io_fd = -1 };

/* The attribute list of the result refers to `storage`. */
static struct pipe_info build_pipe_info(const struct source_spec *spec,
					uint8_t storage[ATTRIBUTE_LIST_MAX_SIZE])
{
	struct pipe_info info = spec->info;

	attribute_list_relocate(&info.attributes, storage);
	if (spec->manifest_reference.pipe_count > 0)
		attribute_list_add_manifest_reference(&info.attributes, &spec->manifest_reference);
	return info;
}

static struct pipe *open_pipe(struct source_set *set, struct source *source,
			      const struct source_spec *spec, struct transfer_batch *batch)
{
	uint8_t attributes[ATTRIBUTE_LIST_MAX_SIZE];
	struct pipe_info info = build_pipe_info(spec, attributes);
	struct send_tracker_config config = {
		.port = &set->port,
		.batch = batch,
		.weight = (uint32_t)CLAMP(info.size, MIN_FILE_WEIGHT, MAX_FILE_WEIGHT),
		.quorum = set->config.quorum,
	};

	return source_open_pipe(source, &info, &config);
}

/* A source that cannot be read is still offered, as a failed pipe, so that both ends report it. */
static void offer_pipe(struct source_set *set, struct source *source,
		       const struct source_spec *spec, struct transfer_batch *batch,
		       struct error *error)
{
	struct pipe *pipe = open_pipe(set, source, spec, batch);

	if (set->config.allows_further_passes && !error)
		source_enable_rewind(source);
	pipe->passes.is_resumable = set->config.is_resumable;
	source_set_error(source, error);
	switch_offer_pipe(&set->port, pipe);
}

/* Returns a descriptor, or a negated errno. */
static int open_path(const char *path)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

static uint64_t get_remaining_size(int fd, const struct stat *status, bool is_inherited)
{
	off_t offset = is_inherited ? lseek(fd, 0, SEEK_CUR) : 0;
	uint64_t size = S_ISBLK(status->st_mode) ? block_device_get_state(fd).size
						 : (uint64_t)status->st_size;

	return offset >= 0 && size >= (uint64_t)offset ? size - (uint64_t)offset : SIZE_UNKNOWN;
}

static void attach_archiver(const struct source_set *set, const struct source_spec *spec,
			    struct source_config *config)
{
	config->descriptor.kind = DESCRIPTOR_STORAGE;
	config->archiver = tree_archiver_create(
		&(struct tree_archiver_config){ .fd = config->descriptor.fd,
						.path = config->path,
						.name = spec->info.name,
						.output_status = set->link_file_status });
}

/* Takes over `fd`, which may be a negated errno. */
static void start_path_source(struct source_set *set, const struct source_spec *spec, int fd,
			      struct transfer_batch *batch)
{
	const char *path = spec->endpoint.kind == ENDPOINT_STDIO ? "stdin" : spec->endpoint.text;
	bool is_inherited = endpoint_get_input_fd(&spec->endpoint) >= 0;
	struct source_config config = { .descriptor = NO_DESCRIPTOR, .path = path };
	struct source_spec sized_spec = *spec;
	const char *cause = nullptr;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0) {
		cause = strerror(fd < 0 ? -fd : errno);
	} else {
		config.descriptor = is_inherited
					    ? descriptor_wrap_shared(fd, O_RDONLY)
					    : descriptor_wrap_private(
						      fd, descriptor_classify_mode(status.st_mode));
		if (S_ISDIR(status.st_mode) && spec->info.kind != PIPE_BYTES)
			cause = "it is a directory, which has no messages (--lines=PATTERN selects "
				"other sources)";
		else if (S_ISDIR(status.st_mode))
			attach_archiver(set, spec, &config);
		else if (S_ISREG(status.st_mode) &&
			 file_system_is_same_file(&status, &set->link_file_status))
			cause = "it is the output file";
		else if (config.descriptor.kind == DESCRIPTOR_STORAGE)
			sized_spec.info.size = get_remaining_size(fd, &status, is_inherited);
	}
	struct error *error =
		cause ? error_create(ERROR_SYSTEM, "at the source, cannot read %s: %s", path, cause)
		      : nullptr;

	offer_pipe(set, source_create(set->context, &config), &sized_spec, batch, error);
}

bool source_spec_is_stdin(const struct source_spec *spec)
{
	return !spec->command_fd && endpoint_get_input_fd(&spec->endpoint) == STDIN_FILENO;
}

bool source_spec_is_listener(const struct source_spec *spec)
{
	return !spec->command_fd && spec->endpoint.kind == ENDPOINT_LISTEN;
}

static bool has_stdin_source(const struct source_set *set)
{
	for (size_t i = 0; i < set->config.spec_count; i++)
		if (source_spec_is_stdin(&set->config.specs[i]))
			return true;
	return false;
}

/* Runs one command, whose descriptors are the sources `specs`. */
static void start_command(struct source_set *set, const struct source_spec *specs, size_t count)
{
	bool is_operand = specs->command_fd == 0;
	bool should_inherit_stdin =
		!is_operand && !has_stdin_source(set) && !set->config.is_stdin_link;
	struct child_descriptor *redirections =
		memory_allocate_zeroed(count + 1, sizeof(*redirections));
	struct source **sources = memory_allocate_zeroed(count, sizeof(struct source *));
	struct child *child = nullptr;
	struct error *error = nullptr;

	for (size_t i = 0; i < count; i++) {
		struct child_pipe pipe_fds = child_pipe_open(FROM_CHILD, &error);
		struct source_config config = { .descriptor = descriptor_wrap_private(
							pipe_fds.parent_fd, DESCRIPTOR_PIPE) };

		redirections[i].parent_fd = pipe_fds.child_fd;
		redirections[i].child_fd = is_operand ? STDOUT_FILENO : specs[i].command_fd;
		sources[i] = source_create(set->context, &config);
	}
	redirections[count] =
		(struct child_descriptor){ should_inherit_stdin ? STDIN_FILENO : -1, STDIN_FILENO };
	struct child_spec child_spec = { .role = CHILD_SOURCE,
					 .shell_command =
						 is_operand ? specs->endpoint.text : nullptr,
					 .arguments = set->config.command,
					 .descriptors = redirections,
					 .descriptor_count = count + 1 };

	if (!error)
		child = child_spawn(set->context->spawner, &child_spec, source_get_task(sources[0]),
				    &error);
	for (size_t i = 0; i < count; i++) {
		descriptor_close_fd(redirections[i].parent_fd);
		if (child && i > 0)
			child_add_waiter(child, source_get_task(sources[i]));
		source_attach_child(sources[i], child,
				    is_operand ? EXIT_POLICY_FAIL_PIPE : EXIT_POLICY_FORWARD);
		offer_pipe(set, sources[i], &specs[i], set->other_batch, error_copy(error));
	}
	free(error);
	free(sources);
	free(redirections);
}

static void start_connection(struct source_set *set, const struct source_spec *spec, int fd)
{
	struct duplex_socket *duplex;
	struct sink *sink = sink_socket_create_accepted(set->sink_context, fd, &duplex);
	struct source *source =
		source_create(set->context, &(struct source_config){ .duplex = duplex,
								     .path = "the connection" });
	struct pipe *pipe = open_pipe(set, source, spec, set->other_batch);

	delivery_start(&set->sink_context->deliveries, pipe_create_reverse(pipe),
		       &(struct delivery_config){ .sink = sink, .role = DELIVERY_REVERSE });
	switch_offer_pipe(&set->port, pipe);
}

static void run_open_job(struct job *job)
{
	struct open_job *open_job = CONTAINER_OF(job, struct open_job, job);

	for (size_t i = 0; i < open_job->count; i++) {
		open_job->files[i].result = open_path(open_job->files[i].path);
		/* The next batch retries the file, once the earlier ones may have been closed. */
		if (open_job->files[i].result == -EMFILE && i > 0)
			open_job->count = i;
	}
}

static void finish_open_job(struct job *job)
{
	struct open_job *open_job = CONTAINER_OF(job, struct open_job, job);

	open_job->is_done = true;
	task_wake(open_job->owner);
	if (open_job->owner)
		return;
	for (size_t i = open_job->started_count; i < open_job->count; i++)
		if (open_job->files[i].result >= 0)
			close(open_job->files[i].result);
	free(open_job);
}

/* A batch ends after a window of data, so that no file is opened long before it is read. */
static struct job *create_open_job(struct source_set *set)
{
	const struct queued_file *files = set->file_queue + set->started_file_count;
	size_t max_count = MIN(set->queued_file_count - set->started_file_count,
			       set->max_open_files - set->file_batch->sending_count);
	struct open_job *open_job = set->open_job = NEW(struct open_job);

	open_job->job = (struct job){ .execute = run_open_job, .complete = finish_open_job };
	open_job->owner = &set->task;
	for (uint64_t size = 0; open_job->count < max_count && size < MAX_SENDING_WEIGHT; files++) {
		open_job->files[open_job->count++].path = files->spec->endpoint.text;
		size += MAX(files->size, MIN_FILE_WEIGHT);
	}
	return &open_job->job;
}

static void release_open_job(struct source_set *set)
{
	struct open_job *open_job = set->open_job;

	set->open_job = nullptr;
	open_job->owner = nullptr;
	if (open_job->is_done)
		finish_open_job(&open_job->job);
}

static bool can_start_file(const struct source_set *set)
{
	const struct transfer_batch *batch = set->file_batch;

	return set->started_file_count < set->queued_file_count &&
	       batch->sending_count < (set->config.is_sequential ? 1 : set->max_open_files) &&
	       batch->sending_weight < MAX_SENDING_WEIGHT << set->window_shift &&
	       batch->unfinished_count < MAX_UNCONFIRMED_FILES << set->window_shift;
}

static void start_files(struct source_set *set)
{
	while (can_start_file(set)) {
		if (!set->open_job)
			thread_pool_submit(set->context->disk_pool, create_open_job(set));
		struct open_job *open_job = set->open_job;

		if (!open_job->is_done)
			return;
		start_path_source(set, set->file_queue[set->started_file_count++].spec,
				  open_job->files[open_job->started_count++].result,
				  set->file_batch);
		if (open_job->started_count == open_job->count)
			release_open_job(set);
	}
}

/* Avoids a deadlock: the receiver may need a later file before it reads those in flight. */
static void adjust_file_window(struct source_set *set)
{
	if (set->started_file_count == set->queued_file_count || set->config.is_sequential ||
	    !task_poll_deadline(&set->task, set->stall_check_ns))
		return;
	if (set->file_batch->sent_bytes != set->stall_check_bytes)
		set->window_shift = 0;
	else if (set->window_shift < MAX_WINDOW_SHIFT &&
		 (set->file_batch->sending_count == 0 || source_is_any_blocked(set->context)))
		set->window_shift++;
	set->stall_check_bytes = set->file_batch->sent_bytes;
	set->stall_check_ns = task_get_time(&set->task) + STALL_CHECK_INTERVAL_NS;
	task_wake_at(&set->task, set->stall_check_ns);
}

static void source_set_run_task(struct task *task)
{
	struct source_set *set = CONTAINER_OF(task, struct source_set, task);
	struct socket_address peer;

	for (size_t i = 0; i < set->listener_count; i++) {
		int fd;

		while ((fd = listener_accept(set->listeners[i].listener, &peer)) >= 0)
			start_connection(set, set->listeners[i].spec, fd);
	}
	adjust_file_window(set);
	start_files(set);
	set->context->engine->transfers.queued_count =
		set->queued_file_count - set->started_file_count;
	if (source_set_is_done(set))
		task_wake(set->owner);
}

static struct error *open_listeners(struct source_set *set)
{
	for (size_t i = 0; i < set->config.spec_count; i++) {
		const struct source_spec *spec = &set->config.specs[i];
		struct error *error;

		if (!source_spec_is_listener(spec))
			continue;
		struct address address = address_from_text(spec->endpoint.text);
		struct listener *listener = listener_open(
			&address, set->context->listen_prefetch, SOCK_STREAM, &set->task,
			set->context->cleanup_process, set->context->engine->log, &error);

		if (!listener)
			return error_add_prefix(error, "%s", spec->info.name);
		set->listeners[set->listener_count++] = (struct source_listener){ listener, spec };
	}
	return nullptr;
}

static void start_operand(struct source_set *set, const struct source_spec *spec)
{
	const char *path = spec->endpoint.text;
	int fd = endpoint_get_input_fd(&spec->endpoint);
	struct stat status;

	if (fd >= 0)
		start_path_source(set, spec, descriptor_claim_inherited(fd) ? fd : -EBADF,
				  set->other_batch);
	else if (stat(path, &status) < 0 || !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
		start_path_source(set, spec, open_path(path), set->other_batch);
	else
		set->file_queue[set->queued_file_count++] = (struct queued_file){
			spec, S_ISDIR(status.st_mode) ? MAX_FILE_WEIGHT : (uint64_t)status.st_size
		};
}

static void start_sources(struct source_set *set)
{
	const struct source_spec *spec = set->config.specs, *end = spec + set->config.spec_count;

	for (; spec < end && !spec->command_fd; spec++) {
		if (spec->endpoint.kind == ENDPOINT_EXEC)
			start_command(set, spec, 1);
		else if (spec->endpoint.kind != ENDPOINT_LISTEN)
			start_operand(set, spec);
	}
	if (spec < end)
		start_command(set, spec, (size_t)(end - spec));
	/* No pipe is in flight yet, so the first batch needs no thread. */
	if (set->queued_file_count > 0) {
		run_open_job(create_open_job(set));
		set->open_job->is_done = true;
	}
}

struct error *source_set_start(struct source_set *set)
{
	if (!set->is_start_pending)
		return nullptr;
	struct error *error = open_listeners(set);

	if (error)
		return error;
	set->is_start_pending = false;
	start_sources(set);
	task_wake(&set->task);
	return nullptr;
}

/* All rewindable pipes stay open, and offered, until the last has finished. */
static void enforce_pass_limit(struct source_set *set)
{
	struct source_set_config *config = &set->config;
	size_t max_count = MIN(MAX_GROUP_TX_PIPES, set->max_open_files);
	bool has_candidate = false;

	if (!config->allows_further_passes || config->spec_count <= max_count)
		return;
	config->allows_further_passes = false;
	for (size_t i = 0; i < config->spec_count; i++)
		has_candidate |= pipe_info_allows_rewind(&config->specs[i].info);
	if (has_candidate)
		log_notice(set->context->engine->log,
			   "%zu sources exceed the limit of %zu for further passes, so a receiver "
			   "that is late or restarts fails (send their directory instead)",
			   config->spec_count, max_count);
}

struct source_set *source_set_create(struct source_context *context,
				     struct sink_context *sink_context,
				     const struct source_set_config *config, struct task *owner)
{
	struct source_set *set = NEW(struct source_set);

	*set = (struct source_set){
		.owner = owner,
		.context = context,
		.sink_context = sink_context,
		.config = *config,
		.is_start_pending = true,
		.port = { .manifest_mode = MANIFESTS_ORIGINATED, .is_endpoint = true },
		.file_batch = transfer_batch_create(&set->task),
		.other_batch = transfer_batch_create(&set->task),
		.listeners =
			memory_allocate_zeroed(config->spec_count, sizeof(struct source_listener)),
		.file_queue =
			memory_allocate_zeroed(config->spec_count, sizeof(struct queued_file)),
		.max_open_files = (size_t)getdtablesize() / 2,
	};
	enforce_pass_limit(set);
	task_init(&set->task, owner->scheduler, source_set_run_task);
	switch_attach_port(&context->engine->pipe_switch, &set->port);
	if (config->is_stdout_link)
		fstat(STDOUT_FILENO, &set->link_file_status);
	for (size_t i = 0; i < config->spec_count; i++) {
		uint8_t attributes[ATTRIBUTE_LIST_MAX_SIZE];
		struct pipe_info info = build_pipe_info(&config->specs[i], attributes);

		manifest_table_declare_pipe(context->engine->pipe_switch.manifests, &set->port,
					    &context->engine->node, &info);
	}
	struct error *error = config->is_stdin_link ? nullptr : source_set_start(set);

	if (!error)
		return set;
	transfer_table_report_error(&context->engine->transfers, "%s", error->message);
	free(error);
	source_set_destroy(set);
	return nullptr;
}

bool source_set_is_done(const struct source_set *set)
{
	return set->listener_count == 0 && !set->is_start_pending &&
	       set->started_file_count == set->queued_file_count &&
	       set->file_batch->unfinished_count == 0 && set->other_batch->unfinished_count == 0;
}

void source_set_stop(struct source_set *set, const char *reason)
{
	for (size_t i = 0; i < set->config.spec_count && set->is_start_pending; i++)
		if (!source_spec_is_listener(&set->config.specs[i]))
			set->file_queue[set->queued_file_count++].spec = &set->config.specs[i];
	set->is_start_pending = false;
	while (set->listener_count > 0)
		listener_close(set->listeners[--set->listener_count].listener);
	if (set->open_job)
		release_open_job(set);
	while (set->started_file_count < set->queued_file_count) {
		const struct source_spec *spec = set->file_queue[set->started_file_count++].spec;
		struct source *source = source_create(
			set->context, &(struct source_config){ .descriptor = NO_DESCRIPTOR });
		struct pipe *pipe = open_pipe(set, source, spec, set->other_batch);

		pipe_abort(pipe, "%s", reason);
		switch_offer_pipe(&set->port, pipe);
	}
	task_wake(&set->task);
}

void source_set_destroy(struct source_set *set)
{
	if (!set)
		return;
	if (set->config.should_log_confirmations)
		transfer_table_log_confirmations(&set->context->engine->transfers);
	set->is_start_pending = false;
	set->queued_file_count = set->started_file_count;
	source_set_stop(set, nullptr);
	transfer_batch_release(set->file_batch);
	transfer_batch_release(set->other_batch);
	switch_detach_port(&set->port);
	task_cancel(&set->task);
	free(set->file_queue);
	free(set->listeners);
	free(set);
}
