#include "cli/fanout_input.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "endpoint/fd_reader.h"
#include "endpoint/input_archive.h"
#include "fanout/distributor.h"
#include "fanout/peer.h"
#include "transport/connection_io.h"

/* An agent then keeps 10M, which covers a login that is 0.4 s late at 200 Mbit/s. */
constexpr uint64_t WINDOW_BYTES = 4 * MIB;
/* The retained input takes this part of --memory. */
constexpr uint64_t RETENTION_MEMORY_DIVISOR = 2;

struct fanout_input {
	struct task task;
	struct runtime *runtime;
	struct fd_reader reader;
	struct pipe *pipe; /* nullptr once `reader` is closed */
	uint64_t size;     /* or SIZE_UNKNOWN */
	struct connection_io_set connections;
	struct distributor *distributor;
};

static void close_stdin(struct fanout_input *input)
{
	fd_reader_close(&input->reader, false);
	pipe_detach_producer(input->pipe);
	input->pipe = nullptr;
}

static void read_chunk(struct fanout_input *input)
{
	struct slice buffer = slice_allocate(PIPE_CHUNK_SIZE);
	struct error *error = nullptr;
	enum fd_read_result result =
		fd_reader_read(&input->reader, &input->runtime->sources, &buffer, 0, &error);

	if (result == FD_READ_DATA)
		pipe_write_chunk(input->pipe, (struct chunk){ .slice = buffer });
	if (result == FD_READ_DATA && input->reader.descriptor.kind == DESCRIPTOR_STORAGE)
		task_wake(&input->task);
	if (result != FD_READ_END)
		return;
	if (error)
		pipe_abort(input->pipe, "%s", error->message);
	pipe_end(input->pipe, STATUS_NONE);
	close_stdin(input);
	free(error);
}

static void run_input_task(struct task *task)
{
	struct fanout_input *input = CONTAINER_OF(task, struct fanout_input, task);

	if (!input->pipe)
		return;
	if (input->pipe->is_consumer_detached)
		close_stdin(input);
	else if (pipe_get_free_space(input->pipe) == 0)
		fd_reader_pause(&input->reader);
	else if (fd_reader_poll(&input->reader))
		read_chunk(input);
}

/* Also stores the `size` of a file. One in /proc has a size of 0, and cannot be read again. */
static struct replay_archive *create_archive(struct runtime *runtime, uint64_t *size)
{
	off_t offset = lseek(STDIN_FILENO, 0, SEEK_CUR);
	struct stat status;
	bool is_seekable =
		offset >= 0 && fstat(STDIN_FILENO, &status) == 0 &&
		(S_ISBLK(status.st_mode) || (S_ISREG(status.st_mode) && status.st_size > offset));
	int fd = is_seekable ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : -1;

	if (fd < 0)
		return input_archive_create_spooled(runtime->sinks.deliveries.spool,
						    runtime->engine.log, runtime->engine.scheduler);
	if (S_ISREG(status.st_mode))
		*size = (uint64_t)(status.st_size - offset);
	return input_archive_create_seekable(runtime->sources.disk_pool, fd, (uint64_t)offset);
}

struct fanout_input *fanout_input_create(struct program *program, size_t host_count)
{
	struct runtime *runtime = &program->runtime;
	struct fanout_input *input = NEW(struct fanout_input);
	struct pipe_info info = fanout_peer_describe_pipe(&runtime->engine, INPUT_PIPE_NAME);
	struct distributor_config config = {
		.engine = &runtime->engine,
		.archive = create_archive(runtime, &info.size),
		.host_count = host_count,
		.memory_bytes = program->options.memory_bytes / RETENTION_MEMORY_DIVISOR,
		.window_bytes = WINDOW_BYTES,
		.compression_level = (uint8_t)program->options.compression_level,
	};

	input->runtime = runtime;
	input->size = info.size;
	input->connections.context = &runtime->transports;
	task_init(&input->task, runtime->engine.scheduler, run_input_task);
	task_wake(&input->task);
	fd_reader_init(&input->reader, &input->task, descriptor_wrap_shared(STDIN_FILENO, O_RDONLY),
		       "stdin");
	input->pipe = pipe_create(&info, &input->task, nullptr);
	arc4random_buf(config.secret.bytes, KEY_SIZE);
	input->distributor = distributor_create(&config, input->pipe);
	explicit_bzero(&config.secret, sizeof(config.secret));
	return input;
}

struct fanout_host *fanout_input_add_agent(struct fanout_input *input, const char *name,
					   int read_fd, int write_fd, struct task *owner)
{
	struct fanout_setup setup = distributor_create_setup(input->distributor);
	uint8_t record[FANOUT_SETUP_SIZE];
	struct writer writer = writer_create(record, sizeof(record));

	control_encode_setup(&writer, &setup);
	/* The socket's buffer is empty, so this cannot block. The link reports a failure. */
	(void)descriptor_write_bytes(write_fd, (const char *)record, writer.size);
	struct connection *connection = connection_io_open(
		&input->connections,
		&(struct connection_io_config){ CHANNEL_INHERITED, read_fd, write_fd,
						.mode = CONNECTION_INITIATOR });
	struct fanout_host *host =
		distributor_add_agent(input->distributor, name, &setup, connection, owner);

	explicit_bzero(record, sizeof(record));
	explicit_bzero(&setup, sizeof(setup));
	return host;
}

struct pipe *fanout_input_open_copy(struct fanout_input *input)
{
	return distributor_open_copy(input->distributor);
}

void fanout_input_skip_host(struct fanout_input *input)
{
	distributor_skip_host(input->distributor);
}

uint64_t fanout_input_get_size(const struct fanout_input *input)
{
	return input->size;
}

void fanout_input_interrupt(struct fanout_input *input)
{
	distributor_abort(input->distributor, "interrupted");
}

void fanout_input_destroy(struct fanout_input *input)
{
	distributor_destroy(input->distributor);
	if (input->pipe)
		close_stdin(input);
	connection_io_set_clear(&input->connections);
	task_cancel(&input->task);
	free(input);
}
