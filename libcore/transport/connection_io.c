#include "transport/connection_io.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "net/tls.h"
#include "os/descriptor.h"
#include "os/splice_cache.h"
#include "transport/pcap_writer.h"

constexpr uint64_t LINGER_TIMEOUT_NS = 2 * SECOND; /* for the peer to read the last frames */
constexpr uint64_t EXIT_STATUS_TIMEOUT_NS = 500 * MILLISECOND; /* after a command's end of file */
constexpr int INITIAL_RECEIVE_WINDOW_BYTES = 512 * KIB;

/*
 *   OPEN --owner detaches--> FLUSHING --output is empty--> HALF_CLOSED --end of input--> freed
 *
 * A lost connection and LINGER_TIMEOUT_NS shorten the last two steps.
 */
enum io_state { IO_OPEN, IO_FLUSHING, IO_HALF_CLOSED };

/*
 *   PLAINTEXT --keyed preface--> HANDSHAKE --> ESTABLISHED <--> BACKLOGGED
 *
 * While BACKLOGGED, TLS holds more plaintext than the scanner had space for.
 */
enum security_state {
	SECURITY_PLAINTEXT,
	SECURITY_HANDSHAKE,
	SECURITY_ESTABLISHED,
	SECURITY_BACKLOGGED,
};

struct connection_io {
	struct task task;
	LIST_ENTRY(connection_io) entry;
	struct connection_io_set *set;
	struct connection *connection;
	struct descriptor input, output;
	struct watch read_watch, write_watch;
	struct tls *tls;
	struct child *command;
	struct handover_hook *handover_hook;
	int successor_fd; /* keeps the process that handed the descriptors over alive; or -1 */
	uint64_t eof_ns;  /* when the input ended; or NEVER */
	uint64_t linger_deadline_ns;
	int read_errno; /* that ended the input; 0 for end of file */
	int write_errno;
	enum channel_kind kind;
	enum io_state state;
	enum security_state security;
};

static bool has_input_ended(const struct connection_io *io)
{
	return io->eof_ns != NEVER;
}

/* Whether `exit_status` is that of a usage error, or of a shell that cannot execute a command. */
static bool is_invocation_error(int exit_status)
{
	return exit_status == 2 || exit_status == 126 || exit_status == 127;
}

/* The exit status of a command explains more than its end of file, so it is awaited briefly. */
static void report_eof(struct connection_io *io)
{
	static const char *const messages[] = {
		[CHANNEL_SOCKET] = "peer closed the connection",
		[CHANNEL_INHERITED] = "the input ended",
		[CHANNEL_COMMAND] = "the command closed its output",
	};
	struct error *error = nullptr;

	if (io->command && child_get_exit_status(io->command) != STATUS_NONE)
		error = child_create_exit_error(io->command);
	else if (io->command && !task_poll_deadline(&io->task, io->eof_ns + EXIT_STATUS_TIMEOUT_NS))
		return;
	else if (io->read_errno)
		error = error_create_from_errno(io->read_errno, "the connection failed");
	io->connection->is_command_invalid =
		io->command && is_invocation_error(child_get_exit_status(io->command));
	connection_set_eof(io->connection, error ? error->message : messages[io->kind]);
	free(error);
}

/* Unless the read size is below a chunk, a full frame is read in one call, header included. */
static struct iovec limit_read_size(const struct connection_io *io, struct iovec space)
{
	size_t read_size = io->set->context->engine->limits.read_size;

	if (read_size < PIPE_CHUNK_SIZE)
		space.iov_len = MIN(space.iov_len, read_size);
	return space;
}

/* Returns the number of bytes read. */
static size_t handle_read_result(struct connection_io *io, ssize_t size)
{
	if (size == 0 || (size < 0 && errno != EAGAIN)) {
		io->read_errno = size == 0 ? 0 : errno;
		io->eof_ns = MIN(io->eof_ns, task_get_time(&io->task));
		watch_set_events(&io->read_watch, 0);
	}
	return size < 0 ? 0 : (size_t)size;
}

static size_t read_input(struct connection_io *io, struct iovec space)
{
	return handle_read_result(io, descriptor_read(&io->input, limit_read_size(io, space)));
}

static void receive_plaintext(struct connection_io *io)
{
	struct splice_cache *splice_cache = io->set->context->splice_cache;
	struct scanner *scanner = &io->connection->scanner;
	struct iovec space = limit_read_size(io, scanner_reserve_space(scanner));
	size_t size = handle_read_result(io, splice_cache_read(splice_cache, &io->input, space));

	splice_cache_bind_buffer(splice_cache, &scanner->buffer, scanner->buffered_bytes);
	if (size > 0)
		connection_commit_input(io->connection, size);
	/* When thousands of peers disconnect at once, their unused buffers would add up. */
	else if (io->eof_ns != NEVER && scanner->buffered_bytes == 0)
		slice_release(&scanner->buffer);
}

static void decrypt_input(struct connection_io *io)
{
	struct connection *connection = io->connection;
	size_t size = 0;
	enum tls_result result =
		tls_decrypt(io->tls, scanner_reserve_space(&connection->scanner), &size);

	connection_commit_input(connection, size);
	io->security = result == TLS_OK ? SECURITY_BACKLOGGED : SECURITY_ESTABLISHED;
	if (result == TLS_OK)
		task_wake(&io->task);
	if (result == TLS_FAILED)
		connection_set_error(connection, CONNECTION_LOST,
				     "the encrypted stream was damaged or tampered with");
}

static void advance_tls_handshake(struct connection_io *io)
{
	enum tls_result result = tls_do_handshake(io->tls);

	if (result == TLS_FAILED)
		connection_set_error(io->connection, CONNECTION_REJECTED, "%s",
				     tls_get_handshake_error(io->tls));
	if (result != TLS_OK)
		return;
	connection_authenticate(io->connection, tls_get_principal(io->tls));
	connection_continue_handshake(io->connection);
	decrypt_input(io);
}

static void receive_tls_records(struct connection_io *io, bool is_readable)
{
	struct iovec space = tls_get_input_space(io->tls);
	bool is_backlogged = io->security == SECURITY_BACKLOGGED;
	size_t size =
		is_readable && space.iov_len > 0 && !is_backlogged ? read_input(io, space) : 0;

	if (size > 0)
		tls_commit_input(io->tls, size);
	if (io->security == SECURITY_HANDSHAKE)
		advance_tls_handshake(io);
	else if (size > 0 || is_backlogged)
		decrypt_input(io);
}

static void receive_input(struct connection_io *io)
{
	struct connection *connection = io->connection;
	bool is_awaiting_security = connection->state == CONNECTION_WAIT_IO && !io->tls;
	bool should_read = !connection->is_paused && !is_awaiting_security &&
			   !has_input_ended(io) && connection->error == CONNECTION_OK;

	if (io->input.fd < 0)
		return;
	watch_set_events(&io->read_watch, should_read ? READABLE : 0);
	bool is_readable = should_read && watch_consume_event(&io->read_watch, READABLE);

	if (io->tls && connection->error == CONNECTION_OK)
		receive_tls_records(io, is_readable);
	else if (is_readable)
		receive_plaintext(io);
	if (has_input_ended(io) && io->security != SECURITY_BACKLOGGED)
		report_eof(io);
	if (io->security == SECURITY_HANDSHAKE && connection->eof_reason)
		connection_set_error(connection, CONNECTION_LOST, "%s during the TLS handshake",
				     connection->eof_reason);
}

static bool has_unsent_output(const struct connection_io *io)
{
	return !io->write_errno && (io->connection->output.size > 0 ||
				    (io->tls && tls_peek_output(io->tls).iov_len > 0));
}

static ssize_t write_output(struct connection_io *io)
{
	struct connection *connection = io->connection;
	struct transport_context *context = io->set->context;
	size_t write_size = context->engine->limits.write_size;

	connection_flush_batch(connection);
	if (!io->tls) {
		ssize_t size = splice_cache_write(context->splice_cache, &io->output,
						  &connection->output, write_size);

		if (size > 0)
			connection_consume_output(connection, (size_t)size);
		return size;
	}
	size_t previous_size = tls_get_output_size(io->tls);
	size_t encrypted_bytes =
		io->security == SECURITY_HANDSHAKE ? 0 : tls_encrypt(io->tls, &connection->output);
	struct iovec records = tls_peek_output(io->tls);

	connection->unmetered_bytes +=
		tls_get_output_size(io->tls) - previous_size - encrypted_bytes;
	if (encrypted_bytes > 0)
		connection_consume_output(connection, encrypted_bytes);
	records.iov_len = MIN(records.iov_len, write_size);
	ssize_t size = descriptor_write(&io->output, &records, 1, NOTHING_FOLLOWS);

	if (size > 0)
		tls_consume_output(io->tls, (size_t)size);
	return size;
}

static void flush_output(struct connection_io *io)
{
	bool was_full = watch_is_enabled(&io->write_watch, WRITABLE);

	if (has_unsent_output(io) &&
	    (!was_full || watch_consume_event(&io->write_watch, WRITABLE)) &&
	    write_output(io) < 0 && errno != EAGAIN)
		io->write_errno = errno;
	watch_set_events(&io->write_watch, has_unsent_output(io) ? WRITABLE : 0);
	if (!io->write_errno)
		return;
	/* A peer that has closed may have sent a reason, so the end of input reports that case. */
	if (io->write_errno != EPIPE && io->write_errno != ECONNRESET)
		connection_set_error(io->connection, CONNECTION_LOST, "cannot write: %s",
				     strerror(io->write_errno));
	else if (io->input.fd < 0)
		connection_set_error(io->connection, CONNECTION_LOST,
				     "the receiver has stopped reading");
}

static enum tls_role select_tls_role(const struct connection *connection)
{
	if (connection->config.has_authorized_keys)
		return TLS_AUTHORIZING_SERVER;
	if (connection->peer_preface.has_authorized_keys)
		return TLS_IDENTIFYING_CLIENT;
	bool is_initiator = connection->config.mode == CONNECTION_INITIATOR;
	bool is_client = is_initiator != connection->peer_preface.is_initiator
				 ? is_initiator
				 : connection->config.tag < connection->scanner.tag;

	return is_client ? TLS_CLIENT : TLS_SERVER;
}

static void start_tls(struct connection_io *io)
{
	struct connection_io_set *set = io->set;
	struct connection *connection = io->connection;
	struct slice early_data = scanner_pop_remaining(&connection->scanner);

	if (!set->tls)
		set->tls = tls_context_create(set->key, set->context->authorized_keys);
	io->tls = tls_create(set->tls, select_tls_role(connection));
	io->security = SECURITY_HANDSHAKE;
	struct iovec space = tls_get_input_space(io->tls);

	if (early_data.size > space.iov_len) {
		connection_set_error(connection, CONNECTION_REJECTED,
				     "peer sent data before the TLS handshake");
	} else if (early_data.size > 0) {
		memcpy(space.iov_base, early_data.data, early_data.size);
		tls_commit_input(io->tls, early_data.size);
	}
	slice_release(&early_data);
}

/* Our own preface must be written before TLS starts, or another process takes over. */
static void handle_preface(struct connection_io *io)
{
	struct connection *connection = io->connection;
	struct handover_hook *hook = io->handover_hook;

	if (connection->state != CONNECTION_WAIT_IO || io->tls ||
	    connection->error != CONNECTION_OK)
		return;
	if ((connection->peer_preface.is_keyed || hook) && connection->output.size > 0) {
		if (io->write_errno)
			connection_set_error(connection, CONNECTION_LOST,
					     "peer closed the connection during the handshake");
		return;
	}
	if (hook && hook->try_take_over(hook, connection, io->input.fd, io->output.fd))
		connection_set_error(connection, CONNECTION_LOST,
				     "connection handed over to another process");
	else if (connection->peer_preface.is_keyed)
		start_tls(io);
	else
		connection_continue_handshake(connection);
	io->handover_hook = nullptr;
	task_wake(&io->task);
}

/* Makes a saved stream durable. Until then it counts as an open connection. */
struct fsync_job {
	struct job job;
	struct connection_io_set *set;
	int fd;
	int error;
};

static void run_fsync_job(struct job *job)
{
	struct fsync_job *fsync_job = CONTAINER_OF(job, struct fsync_job, job);

	if (!fsync_job->error)
		fsync_job->error = descriptor_flush_and_verify(fsync_job->fd);
	descriptor_close_fd(fsync_job->fd);
}

static void finish_fsync_job(struct job *job)
{
	struct fsync_job *fsync_job = CONTAINER_OF(job, struct fsync_job, job);
	struct connection_io_set *set = fsync_job->set;

	if (fsync_job->error)
		transfer_table_report_error(&set->context->engine->transfers,
					    "stdout: cannot write: %s", strerror(fsync_job->error));
	set->connector.open_count--;
	task_wake(set->connector.owner);
	free(fsync_job);
}

static void start_fsync_job(struct connection_io *io)
{
	struct connection_io_set *set = io->set;
	struct fsync_job *fsync_job = NEW(struct fsync_job);
	int fd = descriptor_duplicate_output(io->output.fd);

	*fsync_job = (struct fsync_job){ .job = { .execute = run_fsync_job,
						  .complete = finish_fsync_job },
					 .set = set,
					 .fd = fd,
					 .error = fd < 0 ? errno : 0 };
	if (!set->fsync_pool)
		set->fsync_pool = thread_pool_create(event_loop_get_for_task(&io->task), 1);
	set->connector.open_count++;
	thread_pool_submit(set->fsync_pool, &fsync_job->job);
}

static void close_output(struct connection_io *io)
{
	enum connection_mode mode = io->connection->config.mode;

	if (mode == CONNECTION_WRITE_ONLY && io->output.kind == DESCRIPTOR_STORAGE)
		start_fsync_job(io);
	io->state = IO_HALF_CLOSED;
	watch_set_events(&io->write_watch, 0);
	/* The stdout of a one-way reader belongs to its sinks. */
	if (mode == CONNECTION_READ_ONLY && !connection_is_two_way(io->connection))
		descriptor_detach(&io->output);
	else if (io->kind != CHANNEL_SOCKET)
		descriptor_close(&io->output);
}

/* After an orderly close, what the command leaves running (an ssh master) may be serving others. */
static void detach_command(struct connection_io *io)
{
	const struct connection *connection = io->connection;
	bool has_ended = has_input_ended(io) || child_get_exit_status(io->command) != STATUS_NONE;

	if (has_ended && connection->state == CONNECTION_ESTABLISHED &&
	    connection->error == CONNECTION_OK)
		child_release(io->command);
	child_remove_waiter(io->command, &io->task);
}

static void destroy_io(struct connection_io *io)
{
	watch_set_events(&io->read_watch, 0);
	watch_set_events(&io->write_watch, 0);
	if (io->state != IO_HALF_CLOSED)
		close_output(io);
	descriptor_close(&io->input);
	descriptor_close_fd(io->successor_fd);
	if (io->command)
		detach_command(io);
	tls_destroy(io->tls);
	connection_detach_io(io->connection);
	LIST_REMOVE(io, entry);
	io->set->connector.open_count--;
	task_wake(io->set->connector.owner);
	task_cancel(&io->task);
	free(io);
}

static bool is_bidirectional(const struct connection_io *io)
{
	return io->input.fd >= 0 && connection_is_two_way(io->connection);
}

/* Closing with unread input would reset the connection, and the peer could lose our last frames. */
static void advance_lingering_close(struct connection_io *io)
{
	uint8_t discard_buffer[16 * KIB];

	flush_output(io);
	if (io->state == IO_FLUSHING && !has_unsent_output(io)) {
		if (io->kind == CHANNEL_SOCKET)
			shutdown(io->output.fd, SHUT_WR);
		close_output(io);
	}
	if (!is_bidirectional(io))
		return;
	watch_set_events(&io->read_watch, has_input_ended(io) ? 0 : READABLE);
	if (watch_consume_event(&io->read_watch, READABLE))
		read_input(io, (struct iovec){ discard_buffer, sizeof(discard_buffer) });
}

static bool is_close_complete(const struct connection_io *io)
{
	if (is_bidirectional(io) && io->command)
		return child_get_exit_status(io->command) != STATUS_NONE;
	return io->state == IO_HALF_CLOSED &&
	       (!is_bidirectional(io) || io->kind != CHANNEL_SOCKET || has_input_ended(io));
}

static void connection_io_run_task(struct task *task)
{
	struct connection_io *io = CONTAINER_OF(task, struct connection_io, task);
	bool is_lost = io->connection->error == CONNECTION_LOST;

	if (!io->connection->is_owner_detached) {
		receive_input(io);
		/* Each write costs a packet and a wake-up, so other tasks add frames first. */
		if (has_unsent_output(io) && task_defer(task))
			return;
		flush_output(io);
		handle_preface(io);
		return;
	}
	if (io->state == IO_OPEN) {
		io->state = IO_FLUSHING;
		io->linger_deadline_ns = task_get_time(task) + LINGER_TIMEOUT_NS;
	}
	if (!is_lost)
		advance_lingering_close(io);
	if (is_lost || is_close_complete(io) || task_poll_deadline(task, io->linger_deadline_ns))
		destroy_io(io);
}

/*
 * Linux grows a receive buffer once a round trip delivers more than it did before. With jumbo
 * frames the default buffer is too small for that, so the window can stay at 83K for seconds.
 * SO_RCVBUF would disable the growth, whereas a low-water mark only enlarges the buffer to fit it.
 */
static void enlarge_receive_buffer(int fd)
{
	setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){ INITIAL_RECEIVE_WINDOW_BYTES },
		   sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){ 1 }, sizeof(int));
}

static struct descriptor wrap_descriptor(enum channel_kind kind, int fd, int access)
{
	if (fd >= 0 && kind == CHANNEL_INHERITED)
		return descriptor_wrap_shared(fd, access);
	return descriptor_wrap_private(fd, kind == CHANNEL_SOCKET ? DESCRIPTOR_SOCKET
								  : DESCRIPTOR_PIPE);
}

struct connection *connection_io_open(struct connection_io_set *set,
				      const struct connection_io_config *config)
{
	struct connection_io *io = NEW(struct connection_io);
	bool has_authorized_keys =
		set->context->authorized_keys &&
		(config->mode == CONNECTION_RESPONDER || config->mode == CONNECTION_READ_ONLY);
	struct connection_config connection_config = {
		.mode = config->mode,
		.tag = config->received_data ? config->tag : arc4random(),
		.key = has_authorized_keys ? nullptr : set->key,
		.has_authorized_keys = has_authorized_keys,
		.resume_link_id = config->resume_id,
		.shares_stderr = config->kind == CHANNEL_COMMAND,
		.is_subflow = config->is_subflow,
		.log = set->context->engine->log,
		.tap = pcap_writer_get_tap(set->context->pcap_writer),
	};

	*io = (struct connection_io){
		.set = set,
		.input = wrap_descriptor(config->kind, config->input_fd, O_RDONLY),
		.output = wrap_descriptor(config->kind, config->output_fd, O_WRONLY),
		.command = config->command,
		.handover_hook = config->handover_hook,
		.successor_fd = config->received_data ? config->successor_fd : -1,
		.eof_ns = NEVER,
		.kind = config->kind,
	};
	io->input.is_sole_reader = true;
	if (config->kind == CHANNEL_SOCKET)
		enlarge_receive_buffer(config->input_fd);
	task_init(&io->task, set->context->engine->scheduler, connection_io_run_task);
	watch_init(&io->read_watch, &io->task, config->input_fd);
	watch_init(&io->write_watch, &io->task, config->output_fd);
	if (config->command)
		child_add_waiter(config->command, &io->task);
	if (set->key && config->mode == CONNECTION_WRITE_ONLY)
		arc4random_buf(connection_config.salt.bytes, sizeof(connection_config.salt.bytes));
	io->connection = connection_create(&connection_config, &io->task);
	if (config->received_data) {
		byte_queue_clear(&io->connection->output); /* the other process sent the preface */
		scanner_append_bytes(&io->connection->scanner, config->received_data->data,
				     config->received_data->size);
	}
	LIST_INSERT_HEAD(&set->list, io, entry);
	set->connector.open_count++;
	task_wake(&io->task);
	return io->connection;
}

/* A peer in its handshake connects again, and the new keys then decide. */
void connection_io_set_fail_revoked(struct connection_io_set *set)
{
	struct connection_io *io;

	LIST_FOREACH (io, &set->list, entry) {
		if (!io->tls || io->connection->is_owner_detached)
			continue;
		struct error *error = principal_check_revocation(tls_get_principal(io->tls));

		if (error)
			connection_set_error(io->connection, CONNECTION_LOST, "%s", error->message);
		free(error);
	}
}

void connection_io_set_clear(struct connection_io_set *set)
{
	struct connection_io *io, *next;

	LIST_FOREACH_SAFE (io, &set->list, entry, next)
		destroy_io(io);
	if (set->fsync_pool) {
		thread_pool_drain(set->fsync_pool);
		thread_pool_destroy(set->fsync_pool);
	}
	tls_context_destroy(set->tls);
}
