#include "endpoint/sink_socket.h"

#include <errno.h>

#include "base/memory.h"
#include "base/units.h"
#include "endpoint/fd_writer.h"
#include "endpoint/source.h"
#include "net/async_connect.h"

struct sink_socket {
	struct fd_writer writer;
	const struct address *address; /* nullptr for an accepted connection */
	struct async_connect *connect_request;
	struct duplex_socket *duplex; /* owns the descriptor; nullptr unless connected */
	/* Without a reverse pipe, input is discarded: left unread, it would cause a reset. */
	struct watch *discard_watch;
	bool is_write_shut_down;
};

static struct sink_socket *get_socket_sink(struct sink *sink)
{
	return CONTAINER_OF(sink, struct sink_socket, writer.sink);
}

static void attach_socket(struct sink_socket *socket, int fd)
{
	socket->duplex = duplex_socket_create(fd, &socket->writer.sink.task);
	fd_writer_open(&socket->writer, descriptor_wrap_private(fd, DESCRIPTOR_SOCKET));
}

/* Resets the connection, unless `abort_reason` is nullptr. */
static void release_socket(struct sink_socket *socket, const char *abort_reason)
{
	async_connect_destroy(socket->connect_request);
	socket->connect_request = nullptr;
	fd_writer_stop(&socket->writer);
	if (socket->discard_watch)
		watch_set_events(socket->discard_watch, 0);
	free(socket->discard_watch);
	socket->discard_watch = nullptr;
	if (!socket->duplex)
		return;
	if (abort_reason)
		duplex_socket_abort(socket->duplex, abort_reason);
	duplex_socket_detach_task(socket->duplex, &socket->writer.sink.task);
	socket->duplex = nullptr;
}

static void start_reading(struct sink_socket *socket)
{
	struct fd_writer *writer = &socket->writer;
	struct pipe *pipe = sink_get_current_pipe(&writer->sink);
	struct source_config config = { .duplex = socket->duplex, .path = writer->sink.label };

	if (pipe->reverse) {
		source_attach_reverse_pipe(source_create(writer->context->sources, &config), pipe);
		return;
	}
	socket->discard_watch = NEW(struct watch);
	watch_init(socket->discard_watch, &writer->sink.task, socket->duplex->fd);
	watch_set_events(socket->discard_watch, READABLE);
}

/* Sets `socket->duplex` once the connection is established. */
static struct error *poll_connect(struct sink_socket *socket)
{
	const struct sink_context *context = socket->writer.context;
	struct error *error = nullptr;

	if (!socket->connect_request)
		socket->connect_request = async_connect_start(
			context->resolver_pool, socket->address, context->engine->limits.timeout_ns,
			&socket->writer.sink.task);
	int fd = async_connect_poll(&socket->connect_request, &error);

	if (error)
		return error_add_prefix(error, "cannot connect to %s",
					address_format(socket->address).text);
	if (fd >= 0) {
		attach_socket(socket, fd);
		start_reading(socket);
	}
	return nullptr;
}

/* Returns 0 or an errno. */
static int discard_input(struct sink_socket *socket)
{
	uint8_t buffer[16 * KIB];

	if (!socket->discard_watch || !watch_consume_event(socket->discard_watch, READABLE))
		return 0;
	ssize_t size = descriptor_read(&socket->writer.descriptor,
				       (struct iovec){ buffer, sizeof(buffer) });

	if (size == 0)
		watch_set_events(socket->discard_watch, 0);
	return size < 0 && errno != EAGAIN ? errno : 0;
}

/*
 * Half-closes the connection. Returns 0 once the data is delivered, EAGAIN until then, or an errno.
 *
 * Without a reverse pipe, the result is decided here. A TCP acknowledgement comes from the server's
 * kernel; only its close tells whether it has read the data (EOF) or not (a reset). A server that
 * keeps the connection open for --timeout tells neither, and the acknowledgement has to suffice.
 */
static int poll_commit(struct sink_socket *socket)
{
	struct fd_writer *writer = &socket->writer;
	struct sink *sink = &writer->sink;

	if (!socket->is_write_shut_down)
		shutdown(writer->descriptor.fd, SHUT_WR);
	socket->is_write_shut_down = true;
	if (!socket->discard_watch)
		return 0;
	int error = drain_poll(&writer->drain, &writer->descriptor, &sink->task);

	if (error || socket->address->kind == ADDRESS_UNIX ||
	    !watch_is_enabled(socket->discard_watch, READABLE))
		return error;
	uint64_t deadline_ns = compute_deadline(sink->last_progress_ns,
						writer->context->engine->limits.timeout_ns);

	return task_poll_deadline(&sink->task, deadline_ns) ? 0 : EAGAIN;
}

/* Returns 0 once the commit or the discard is done, EAGAIN until then, or an errno. */
static int poll_write(struct sink_socket *socket)
{
	const struct sink *sink = &socket->writer.sink;
	int error = fd_writer_write_pending(&socket->writer);

	if (!error)
		error = discard_input(socket);
	if (error || sink->state == SINK_DISCARDING)
		return error;
	return sink->state == SINK_COMMITTING && sink->pending.size == 0 ? poll_commit(socket)
									 : EAGAIN;
}

static void advance_sink(struct sink *sink)
{
	struct sink_socket *socket = get_socket_sink(sink);
	bool is_discarding = sink->state == SINK_DISCARDING;
	struct error *error = nullptr;

	if (!socket->duplex && !is_discarding) {
		error = poll_connect(socket);
		if (!error && !socket->duplex)
			return;
	}
	if (socket->duplex && socket->duplex->error) {
		error = error_create(ERROR_SYSTEM, "%s", socket->duplex->error);
	} else if (socket->duplex) {
		int number = poll_write(socket);

		if (number == EAGAIN)
			return;
		if (number)
			error = error_create_from_errno(number, "cannot write to the connection");
	}
	release_socket(socket, error ? error->message : sink->discard_reason);
	sink_set_result(sink, error);
}

static void schedule_flush(struct sink *sink, bool is_urgent)
{
	if (get_socket_sink(sink)->duplex)
		fd_writer_schedule_flush(sink, is_urgent);
}

static void destroy_sink(struct sink *sink)
{
	release_socket(get_socket_sink(sink), "the sink was closed before end of data");
	free(get_socket_sink(sink));
}

struct sink *sink_socket_create_client(struct sink_context *context, const struct address *address)
{
	static const struct sink_type type = { advance_sink, destroy_sink, MIB,
					       .schedule_flush = schedule_flush };
	struct sink_socket *socket = NEW(struct sink_socket);

	fd_writer_init(&socket->writer, &type, context, "the connection");
	socket->address = address;
	return &socket->writer.sink;
}

struct sink *sink_socket_create_accepted(struct sink_context *context, int fd,
					 struct duplex_socket **duplex)
{
	struct sink *sink = sink_socket_create_client(context, nullptr);

	attach_socket(get_socket_sink(sink), fd);
	*duplex = get_socket_sink(sink)->duplex;
	return sink;
}
