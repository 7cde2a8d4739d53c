#include "transport/handover.h"

#include <errno.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "net/abstract_socket.h"
#include "net/listener.h"
#include "os/fd_passing.h"
#include "os/stderr_forwarder.h"
#include "session/link_manager.h"

constexpr size_t MAX_RECEIVED_BYTES = 8 * KIB; /* an initiator sends little before our preface */

enum passed_fd { PASSED_INPUT, PASSED_OUTPUT, PASSED_STDERR, PASSED_COUNT };

struct handover_message {
	struct handover_header {
		uint32_t tag;
		uint32_t is_subflow;
	} header;
	uint8_t received_data[MAX_RECEIVED_BYTES];
};

/* A socket to the other process. */
struct handover_peer {
	int fd;
	struct watch watch;
};

/* A successor that has not sent its descriptors yet. */
struct candidate {
	LIST_ENTRY(candidate) entry;
	struct handover_peer peer;
};

struct handover {
	struct task task;
	struct connection_io_set *set;
	struct handover_hook hook;
	struct listener *listener;
	struct stderr_forwarder *stderr_forwarder;
	LIST_HEAD(, candidate) candidates;
	struct handover_peer successor;   /* the latest that has resumed the link */
	struct handover_peer predecessor; /* in a successor */
};

static void close_peer(struct handover_peer *peer)
{
	if (peer->fd < 0)
		return;
	watch_set_events(&peer->watch, 0);
	close(peer->fd);
	peer->fd = -1;
}

static void watch_peer(struct handover *handover, struct handover_peer *peer, int fd)
{
	close_peer(peer);
	peer->fd = fd;
	watch_init(&peer->watch, &handover->task, fd);
	watch_set_events(&peer->watch, READABLE);
}

static void destroy_candidate(struct candidate *candidate)
{
	close_peer(&candidate->peer);
	LIST_REMOVE(candidate, entry);
	free(candidate);
}

static bool send_connection(struct handover_hook *hook, struct connection *connection, int input_fd,
			    int output_fd)
{
	struct handover *handover = CONTAINER_OF(hook, struct handover, hook);
	const struct id *link_id = &connection->peer_preface.resume_link_id;
	struct address address = abstract_socket_get_address(link_id);
	int fd = id_is_nil(link_id) ? -1 : abstract_socket_connect(&address);
	struct engine_context *engine = handover->set->context->engine;

	engine->is_successor = !id_is_nil(link_id);
	/* Even if its link has ended meanwhile, a subflow has no pipes of its own to report. */
	engine->transfers.is_delegated = fd >= 0 || connection->peer_preface.is_subflow;
	if (fd < 0)
		return false;
	struct slice input = connection_export_input(connection);
	struct handover_header header = { connection->config.tag,
					  connection->peer_preface.is_subflow };
	struct iovec message[] = { { &header, sizeof(header) },
				   { input.data, MIN(input.size, MAX_RECEIVED_BYTES) } };

	/* If this fails, the predecessor has just exited, which receive_exit_status() detects. */
	(void)fd_passing_send_message(
		fd, message, COUNT_OF(message),
		&(struct fd_list){ { input_fd, output_fd, STDERR_FILENO }, PASSED_COUNT });
	slice_release(&input);
	watch_peer(handover, &handover->predecessor, fd);
	handover->set->connector.handover_state = HANDOVER_ACTIVE;
	return true;
}

static void receive_exit_status(struct handover *handover)
{
	struct connection_io_set *set = handover->set;
	uint8_t status = EXIT_FAILURE; /* only the last successor is sent a status */

	if (TEMP_FAILURE_RETRY(recv(handover->predecessor.fd, &status, sizeof(status), 0)) < 0 &&
	    errno == EAGAIN)
		return;
	set->context->engine->transfers.command_status = status;
	set->connector.handover_state = HANDOVER_ENDED;
	close_peer(&handover->predecessor);
	task_wake(set->connector.owner);
}

static void receive_connection(struct handover *handover, struct handover_peer *sender)
{
	struct handover_message message;
	struct fd_list fd_list;
	ssize_t size = fd_passing_receive_message(
		sender->fd, (struct iovec){ &message, sizeof(message) }, &fd_list);

	if (size < (ssize_t)sizeof(message.header) || fd_list.count != PASSED_COUNT) {
		while (fd_list.count > 0)
			close(fd_list.fds[--fd_list.count]);
		return;
	}
	struct slice received_data =
		slice_copy(message.received_data, (size_t)size - sizeof(message.header));
	struct connection_io_config config = { CHANNEL_INHERITED,
					       fd_list.fds[PASSED_INPUT],
					       fd_list.fds[PASSED_OUTPUT],
					       CONNECTION_RESPONDER,
					       .tag = message.header.tag,
					       .received_data = &received_data,
					       .successor_fd = message.header.is_subflow
								       ? sender->fd
								       : -1 };
	struct incoming_connection incoming = { connection_io_open(handover->set, &config),
						ORIGIN_HANDOVER, .label = "stdin" };

	watch_set_events(&sender->watch, 0);
	if (message.header.is_subflow || !handover->stderr_forwarder)
		close(fd_list.fds[PASSED_STDERR]);
	else
		stderr_forwarder_set_output(handover->stderr_forwarder, fd_list.fds[PASSED_STDERR]);
	if (!message.header.is_subflow) {
		close_peer(&handover->successor);
		handover->successor.fd = sender->fd;
	}
	sender->fd = -1;
	link_manager_accept_connection(handover->set->connector.manager, &incoming);
	slice_release(&received_data);
}

static void handover_run_task(struct task *task)
{
	struct handover *handover = CONTAINER_OF(task, struct handover, task);
	struct candidate *candidate, *next;

	if (handover->predecessor.fd >= 0 &&
	    watch_consume_event(&handover->predecessor.watch, READABLE))
		receive_exit_status(handover);
	LIST_FOREACH_SAFE (candidate, &handover->candidates, entry, next)
		if (watch_consume_event(&candidate->peer.watch, READABLE)) {
			receive_connection(handover, &candidate->peer);
			destroy_candidate(candidate);
		}
	int fd = handover->listener
			 ? listener_accept(handover->listener, &(struct socket_address){})
			 : -1;

	if (fd >= 0 && abstract_socket_is_same_user(fd)) {
		candidate = NEW(struct candidate);
		candidate->peer.fd = -1;
		watch_peer(handover, &candidate->peer, fd);
		LIST_INSERT_HEAD(&handover->candidates, candidate, entry);
	} else if (fd >= 0) {
		close(fd);
	}
}

struct handover *handover_create(struct connection_io_set *set)
{
	struct handover *handover = NEW(struct handover);

	*handover = (struct handover){ .set = set,
				       .hook.try_take_over = send_connection,
				       .successor.fd = -1,
				       .predecessor.fd = -1 };
	task_init(&handover->task, set->context->engine->scheduler, handover_run_task);
	return handover;
}

void handover_destroy(struct handover *handover, int exit_status)
{
	handover_stop_listening(handover);
	stderr_forwarder_destroy(handover->stderr_forwarder);
	if (handover->successor.fd >= 0)
		send(handover->successor.fd, &(uint8_t){ (uint8_t)exit_status }, 1, MSG_NOSIGNAL);
	close_peer(&handover->successor);
	close_peer(&handover->predecessor);
	task_cancel(&handover->task);
	free(handover);
}

struct handover_hook *handover_get_hook(struct handover *handover)
{
	return &handover->hook;
}

struct error *handover_listen(struct handover *handover, const struct id *link_id,
			      bool is_resumable)
{
	struct transport_context *context = handover->set->context;
	struct address address = abstract_socket_get_address(link_id);
	struct error *error = nullptr;

	handover_stop_listening(handover);
	handover->listener =
		listener_open(&address, &context->listen_prefetch, SOCK_SEQPACKET, &handover->task,
			      context->cleanup_process, context->engine->log, &error);
	if (!is_resumable)
		return error;
	/* This process must survive the termination of a local --via command before each redial. */
	process_tree_detach_self();
	if (error || handover->stderr_forwarder)
		return error;
	handover->stderr_forwarder = stderr_forwarder_create(handover->task.scheduler, &error);
	if (!error)
		child_spawner_set_stderr(context->spawner,
					 stderr_forwarder_get_input(handover->stderr_forwarder));
	return error;
}

void handover_stop_listening(struct handover *handover)
{
	struct candidate *candidate, *next;

	listener_close(handover->listener);
	handover->listener = nullptr;
	LIST_FOREACH_SAFE (candidate, &handover->candidates, entry, next)
		destroy_candidate(candidate);
}
