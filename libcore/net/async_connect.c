#include "net/async_connect.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "net/address_lookup.h"

constexpr uint64_t ATTEMPT_TIMEOUT_NS = 3 * SECOND; /* for each address but the last */
constexpr uint64_t BACKLOG_RETRY_INTERVAL_NS = 5 * MILLISECOND;

struct async_connect {
	struct task *owner;
	struct address_lookup *lookup; /* nullptr once there are `addresses` or a `resolve_error` */
	struct address_list addresses;
	struct error *resolve_error;
	size_t index; /* in `addresses`, of the current attempt */
	int fd;
	int connect_errno;
	struct watch watch;
	uint64_t attempt_deadline_ns;
	uint64_t deadline_ns;
};

struct async_connect *async_connect_start(struct thread_pool *resolver_pool,
					  const struct address *address, uint64_t timeout_ns,
					  struct task *owner)
{
	struct async_connect *request = NEW(struct async_connect);

	*request = (struct async_connect){
		.owner = owner,
		.fd = -1,
		.deadline_ns = compute_deadline(task_get_time(owner), timeout_ns),
	};
	if (address->kind == ADDRESS_HOSTNAME)
		request->lookup = address_lookup_start(resolver_pool, address, owner);
	else
		request->resolve_error = address_resolve(address, &request->addresses);
	return request;
}

static void end_attempt(struct async_connect *request, int error)
{
	/* The first error is reported: a later one may only mean that the host lacks IPv6. */
	if (!request->connect_errno)
		request->connect_errno = error;
	if (request->fd < 0)
		return;
	watch_set_events(&request->watch, 0);
	close(request->fd);
	request->fd = -1;
}

/* TCP self-connect: with no listener on a local port, it can be chosen as the source port. */
static bool is_connected_to_itself(int fd, const struct socket_address *peer)
{
	struct socket_address local = { .size = sizeof(local.storage) }, remote = local;

	return peer->any.sa_family != AF_UNIX && getsockname(fd, &local.any, &local.size) == 0 &&
	       socket_address_get_port(&local) == socket_address_get_port(peer) &&
	       getpeername(fd, &remote.any, &remote.size) == 0 &&
	       memcmp(&local.storage, &remote.storage, sizeof(local.storage)) == 0;
}

/* Returns 0 once connected, or an errno. Calling connect() again gives the result. */
static int try_connect(struct async_connect *request)
{
	const struct socket_address *peer = &request->addresses.items[request->index];
	bool is_last = request->index + 1 == request->addresses.count;
	bool is_new = request->fd < 0;

	if (is_new) {
		request->fd =
			socket(peer->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
		if (request->fd < 0)
			return errno;
		setsockopt(request->fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
		watch_init(&request->watch, request->owner, request->fd);
		/* A local server that is slow to accept is busy, and not unreachable. */
		request->attempt_deadline_ns =
			is_last || socket_address_is_local(peer)
				? NEVER
				: task_get_time(request->owner) + ATTEMPT_TIMEOUT_NS;
	}
	int result = connect(request->fd, &peer->any, peer->size);

	/* On loopback the handshake is already complete, which saves an event loop iteration. */
	if (result < 0 && errno == EINPROGRESS && is_new)
		result = connect(request->fd, &peer->any, peer->size);
	if (result < 0 && errno != EISCONN)
		return errno;
	return is_connected_to_itself(request->fd, peer) ? ECONNREFUSED : 0;
}

static int poll_addresses(struct async_connect *request, struct error **error)
{
	struct task *owner = request->owner;

	for (; request->index < request->addresses.count; request->index++) {
		int code = try_connect(request), fd = request->fd;
		bool is_pending =
			code == EINPROGRESS || code == EALREADY || code == EAGAIN || code == EINTR;

		if (code == 0) {
			watch_set_events(&request->watch, 0);
			request->fd = -1;
			return fd;
		}
		/* No event tells when the full backlog of a Unix socket has space again. */
		if (code == EAGAIN)
			task_wake_at(owner, task_get_time(owner) + BACKLOG_RETRY_INTERVAL_NS);
		else if (is_pending)
			watch_set_events(&request->watch, WRITABLE);
		if (is_pending && !task_poll_deadline(owner, MIN(request->attempt_deadline_ns,
								 request->deadline_ns)))
			return -1;
		end_attempt(request, is_pending ? ETIMEDOUT : code);
	}
	*error = request->resolve_error
			 ? error_copy(request->resolve_error)
			 : error_create(ERROR_SYSTEM, "%s", strerror(request->connect_errno));
	return -1;
}

int async_connect_poll(struct async_connect **request, struct error **error)
{
	int fd = -1;

	if ((*request)->lookup && address_lookup_is_done((*request)->lookup)) {
		(*request)->resolve_error =
			address_lookup_finish((*request)->lookup, &(*request)->addresses);
		(*request)->lookup = nullptr;
	}
	if (!(*request)->lookup)
		fd = poll_addresses(*request, error);
	else if (task_poll_deadline((*request)->owner, (*request)->deadline_ns))
		*error = error_create(ERROR_LIMIT, "host name lookup timed out (--timeout)");
	if (fd >= 0 || *error) {
		async_connect_destroy(*request);
		*request = nullptr;
	}
	return fd;
}

void async_connect_destroy(struct async_connect *request)
{
	if (!request)
		return;
	end_attempt(request, 0);
	address_lookup_destroy(request->lookup);
	free(request->resolve_error);
	free(request->addresses.items);
	free(request);
}
