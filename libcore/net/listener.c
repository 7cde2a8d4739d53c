#include "net/listener.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/descriptor.h"

constexpr uint64_t ACCEPT_BACKOFF_NS = 100 * MILLISECOND;
constexpr unsigned MAX_ACCEPT_BURST = 32;

struct listener {
	struct address address;
	struct task *owner;
	struct cleanup_process *cleanup_process;
	struct log *log;
	struct cleanup_entry socket_file; /* of ADDRESS_UNIX */
	uint64_t paused_until_ns;
	unsigned burst_count; /* consecutive calls that accepted a connection */
	bool has_logged_exhaustion;
	size_t socket_count;
	struct watch watches[];
};

/* Removes `path` only if it is a socket with no listener, as a killed program leaves it. */
static bool remove_stale_socket(const struct socket_address *local, const char *path)
{
	struct stat status;

	if (lstat(path, &status) < 0 || !S_ISSOCK(status.st_mode))
		return false;
	int probe_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	/* A live listener rejects this socket type with EPROTOTYPE, and sees no connection. */
	bool is_stale = probe_fd >= 0 && connect(probe_fd, &local->any, local->size) < 0 &&
			errno == ECONNREFUSED;

	descriptor_close_fd(probe_fd);
	return is_stale && unlink(path) == 0;
}

static int bind_and_listen(int fd, const struct socket_address *local,
			   const struct address *address)
{
	if (address->kind == ADDRESS_UNIX) {
		fchmod(fd, S_IRUSR | S_IWUSR); /* bind() gives the file this mode */
	} else if (address->kind != ADDRESS_ABSTRACT) {
		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	}
	int error = bind(fd, &local->any, local->size) < 0 ? errno : 0;

	if (error == EADDRINUSE && address->kind == ADDRESS_UNIX &&
	    remove_stale_socket(local, address->host))
		error = bind(fd, &local->any, local->size) < 0 ? errno : 0;
	return error || listen(fd, SOMAXCONN) == 0 ? error : errno;
}

static int add_socket(struct listener *listener, const struct socket_address *local, int type)
{
	int fd = socket(local->any.sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int error = fd < 0 ? errno : bind_and_listen(fd, local, &listener->address);

	if (error) {
		descriptor_close_fd(fd);
		return error;
	}
	if (listener->address.kind == ADDRESS_UNIX)
		listener->socket_file = cleanup_process_add_socket(listener->cleanup_process,
								   listener->address.host);
	watch_init(&listener->watches[listener->socket_count], listener->owner, fd);
	watch_set_events(&listener->watches[listener->socket_count++], READABLE);
	return 0;
}

static const char *get_error_hint(const struct address *address, int error)
{
	bool is_path = address->kind == ADDRESS_UNIX;

	if (error == EADDRINUSE)
		return is_path ? " (the path has a listener, or is not a socket)"
			       : " (choose another port; ss -ltnp shows the process that uses it)";
	if (error == EADDRNOTAVAIL)
		return " (not a local address; -c connects to a remote one)";
	return error == EACCES && !is_path ? " (a port below 1024 needs root)" : "";
}

struct listener *listener_open(const struct address *address, struct address_prefetch *prefetch,
			       int type, struct task *owner,
			       struct cleanup_process *cleanup_process, struct log *log,
			       struct error **error)
{
	struct address_list list;
	struct error *cause = address_prefetch_resolve(prefetch, address, &list);
	struct listener *listener =
		memory_allocate_zeroed(1, sizeof(*listener) + list.count * sizeof(struct watch));
	int last_errno = 0;
	bool is_fatal = false;

	*listener = (struct listener){
		.address = *address, .owner = owner, .cleanup_process = cleanup_process, .log = log
	};
	if (address->kind == ADDRESS_UNIX)
		cleanup_process_start(cleanup_process);
	for (size_t i = 0; i < list.count && !is_fatal; i++) {
		int number = add_socket(listener, &list.items[i], type);

		last_errno = number ? number : last_errno;
		/* A host without IPv6 still has the other addresses. */
		is_fatal = number && number != EAFNOSUPPORT && number != EADDRNOTAVAIL;
	}
	free(list.items);
	if (!is_fatal && listener->socket_count > 0)
		return listener;
	if (!cause)
		cause = error_create(ERROR_SYSTEM, "%s%s", strerror(last_errno),
				     get_error_hint(address, last_errno));
	*error = error_add_prefix(cause, "cannot listen on %s", address_format(address).text);
	listener_close(listener);
	return nullptr;
}

struct socket_address listener_get_address(const struct listener *listener)
{
	struct socket_address local = { .size = sizeof(local.storage) };

	getsockname(listener->watches[0].io.fd, &local.any, &local.size);
	return local;
}

static void set_watch_events(struct listener *listener, unsigned event_mask)
{
	for (size_t i = 0; i < listener->socket_count; i++)
		watch_set_events(&listener->watches[i], event_mask);
}

/* The connection stays in the backlog, so the socket would be readable continuously. */
static void pause_accepting(struct listener *listener, int error)
{
	if (!listener->has_logged_exhaustion)
		log_notice(listener->log, "%s: accept failed, retrying: %s",
			   address_format(&listener->address).text, strerror(error));
	listener->has_logged_exhaustion = true;
	listener->paused_until_ns = task_get_time(listener->owner) + ACCEPT_BACKOFF_NS;
	task_wake_at(listener->owner, listener->paused_until_ns);
	set_watch_events(listener, 0);
}

/* The OPEN frames of a burst share one write. poll() costs less than an accept() that fails. */
static bool can_continue_burst(const struct listener *listener, size_t index)
{
	return listener->burst_count % MAX_ACCEPT_BURST != 0 &&
	       descriptor_is_ready(listener->watches[index].io.fd, POLLIN);
}

int listener_accept(struct listener *listener, struct socket_address *peer)
{
	if (!task_poll_deadline(listener->owner, listener->paused_until_ns))
		return -1;
	set_watch_events(listener, READABLE);
	for (size_t i = 0; i < listener->socket_count; i++) {
		if (!watch_consume_event(&listener->watches[i], READABLE) &&
		    !can_continue_burst(listener, i))
			continue;
		*peer = (struct socket_address){ .size = sizeof(peer->storage) };
		int fd = accept4(listener->watches[i].io.fd, &peer->any, &peer->size,
				 SOCK_NONBLOCK | SOCK_CLOEXEC);

		listener->burst_count += fd >= 0;
		if (fd >= 0)
			return fd;
		if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)
			pause_accepting(listener, errno);
	}
	listener->burst_count = 0;
	return -1;
}

void listener_close(struct listener *listener)
{
	if (!listener)
		return;
	if (listener->address.kind == ADDRESS_UNIX && listener->socket_count > 0)
		cleanup_process_remove_socket(listener->cleanup_process, &listener->socket_file);
	set_watch_events(listener, 0);
	for (size_t i = 0; i < listener->socket_count; i++)
		close(listener->watches[i].io.fd);
	free(listener);
}
