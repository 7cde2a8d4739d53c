#include "transport/listen_lock.h"

#include <inttypes.h>
#include <libgen.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "link/link.h"
#include "net/abstract_socket.h"
#include "net/listener.h"
#include "os/descriptor.h"

constexpr uint64_t NOTICE_DELAY_NS = SECOND;

/* WAITING_FOR_LINK -> ACQUIRING_ADDRESSES or ACQUIRING_CLIENT -> SETTLED */
enum lock_set_state : uint8_t {
	LOCKS_WAITING_FOR_LINK,
	LOCKS_ACQUIRING_ADDRESSES,
	LOCKS_ACQUIRING_CLIENT,
	LOCKS_SETTLED, /* all are held, or the wait has timed out */
};

struct listen_lock {
	struct address_text label;
	struct address socket_address;
	struct listener *listener; /* nullptr unless this process holds the lock */
};

struct listen_lock_set {
	struct transport_context *context;
	struct transport *transport;
	struct task *owner;
	struct listen_lock *locks;
	size_t lock_count;
	size_t acquired_count;
	int request_fd; /* connected to the holder of the next lock, or -1 */
	uint64_t start_ns;
	uint64_t next_attempt_ns;
	enum lock_set_state state;
	bool has_logged_wait;
};

/* A path depends on the working directory and the mount namespace, but an inode does not. */
static char *format_lock_name(const struct address *address)
{
	struct address directory = *address, file = *address;
	struct stat status = {};

	if (address->kind != ADDRESS_UNIX)
		return text_copy(address_format(address).text);
	stat(dirname(directory.host), &status); /* bind() reports a missing directory */
	return text_format("%ju/%ju/%s", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino,
			   basename(file.host));
}

/* Takes over `name`. It never starts with a slash, as the name of a path lock does. */
static void add_lock(struct listen_lock_set *set, char *name, struct address_text label)
{
	struct listen_lock lock = { label, abstract_socket_get_lock_address(name), nullptr };

	free(name);
	/* This process must not wait for itself. bind() reports the duplicate. */
	for (size_t i = 0; i < set->lock_count; i++)
		if (strcmp(set->locks[i].socket_address.host, lock.socket_address.host) == 0)
			return;
	ARRAY_APPEND(set->locks, set->lock_count, lock);
}

void listen_lock_set_add_address(struct listen_lock_set *set, const char *address_text)
{
	struct address address = address_from_text(address_text);

	add_lock(set, format_lock_name(&address), address_format(&address));
	address_prefetch_add(&set->context->listen_prefetch, set->context->resolver_pool, &address,
			     set->owner);
}

/* The checksum of a receiver does not identify a tunnel: its connect: may be a file's sink. */
static void add_client_lock(struct listen_lock_set *set, const struct link *link)
{
	const struct hello *client = link_get_peer(link);
	uint32_t checksum = client->forwarding.operand_checksum;

	if (checksum != 0 && client->role == ROLE_SENDER && link_is_resumable(link))
		add_lock(set, text_format("client/%s/%" PRIu32, client->node.name, checksum),
			 (struct address_text){ "the forwarded ports" });
}

static void close_request(struct listen_lock_set *set)
{
	descriptor_close_fd(set->request_fd);
	set->request_fd = -1;
}

static bool open_lock(struct listen_lock_set *set, struct listen_lock *lock)
{
	struct transport_context *context = set->context;
	struct error *error = nullptr;

	lock->listener =
		listener_open(&lock->socket_address, &context->listen_prefetch, SOCK_SEQPACKET,
			      set->owner, context->cleanup_process, context->engine->log, &error);
	free(error);
	return lock->listener != nullptr;
}

/* Returns false, after sending a request, if another process of this user holds `lock`. */
static bool try_acquire_lock(struct listen_lock_set *set, struct listen_lock *lock)
{
	close_request(set);
	if (open_lock(set, lock))
		return true;
	set->request_fd = abstract_socket_connect(&lock->socket_address);
	if (set->request_fd >= 0)
		return false;
	/* The holder has just exited, or is another user. Without the lock, bind() decides. */
	if (!open_lock(set, lock))
		log_notice(set->context->engine->log,
			   "%s: cannot create the lock by which a restarted client takes over",
			   lock->label.text);
	return true;
}

static void report_holder(struct listen_lock_set *set, struct link *link, uint64_t timeout_ns)
{
	const char *label = set->locks[set->acquired_count].label.text;
	uint64_t elapsed_ns = task_get_time(set->owner) - set->start_ns;
	pid_t pid = abstract_socket_get_peer_pid(set->request_fd);

	if (elapsed_ns >= timeout_ns) {
		char *reason = text_format(
			"cannot listen on %s: it is in use by process %d, whose link is up", label,
			pid);

		link_refuse(link, reason);
		free(reason);
	} else if (elapsed_ns >= NOTICE_DELAY_NS && !set->has_logged_wait) {
		log_notice(set->context->engine->log,
			   "%s is in use by process %d; waiting up to %s for its link to time out",
			   label, pid, units_format_duration(timeout_ns).text);
		set->has_logged_wait = true;
	}
}

/* Returns true if all locks are held. Otherwise schedules the next attempt, or gives up. */
static bool acquire_locks(struct listen_lock_set *set, struct link *link)
{
	uint64_t timeout_ns =
		compute_deadline(set->context->engine->limits.timeout_ns, LOCK_RELEASE_TIMEOUT_NS);
	uint64_t now_ns = task_get_time(set->owner);

	while (set->acquired_count < set->lock_count &&
	       try_acquire_lock(set, &set->locks[set->acquired_count]))
		set->acquired_count++;
	bool is_complete = set->acquired_count == set->lock_count;

	if (!is_complete && set->state == LOCKS_ACQUIRING_ADDRESSES)
		report_holder(set, link, timeout_ns);
	if (is_complete || now_ns - set->start_ns >= timeout_ns) {
		close_request(set);
		set->state = LOCKS_SETTLED;
	} else {
		set->next_attempt_ns = now_ns + LOCK_REQUEST_INTERVAL_NS;
		task_wake_at(set->owner, set->next_attempt_ns);
	}
	return is_complete;
}

/* A request that has been closed is stale: its process has repeated it, or has given up. */
static void serve_requests(const struct listen_lock *lock, struct link *link)
{
	int fd;

	while (lock->listener &&
	       (fd = listener_accept(lock->listener, &(struct socket_address){})) >= 0) {
		if (link && link_get_state(link) == LINK_SUSPENDED &&
		    abstract_socket_is_same_user(fd) && !descriptor_is_ready(fd, POLLIN))
			link_fail(link, "process %d took over %s while the link was suspended",
				  abstract_socket_get_peer_pid(fd), lock->label.text);
		close(fd);
	}
}

bool listen_lock_set_poll(struct listen_lock_set *set)
{
	struct link *link = set->transport->get_stdin_link(set->transport);

	for (size_t i = 0; i < set->acquired_count; i++)
		serve_requests(&set->locks[i], link);
	/* A process whose own client is gone must not displace another. */
	if (set->state == LOCKS_SETTLED || !link || link_get_state(link) != LINK_UP) {
		close_request(set);
		return false;
	}
	if (!address_prefetch_is_done(&set->context->listen_prefetch))
		return false;
	if (set->state == LOCKS_WAITING_FOR_LINK) {
		set->start_ns = task_get_time(set->owner);
		set->state =
			set->lock_count > 0 ? LOCKS_ACQUIRING_ADDRESSES : LOCKS_ACQUIRING_CLIENT;
		if (set->state == LOCKS_ACQUIRING_CLIENT) {
			add_client_lock(set, link);
			acquire_locks(set, link);
			return true;
		}
	}
	bool needs_locks = set->state == LOCKS_ACQUIRING_ADDRESSES;

	return task_poll_deadline(set->owner, set->next_attempt_ns) && acquire_locks(set, link) &&
	       needs_locks;
}

struct listen_lock_set *listen_lock_set_create(struct transport_context *context,
					       struct transport *transport, struct task *owner)
{
	struct listen_lock_set *set = NEW(struct listen_lock_set);

	*set = (struct listen_lock_set){ context, transport, owner, .request_fd = -1 };
	return set;
}

void listen_lock_set_destroy(struct listen_lock_set *set)
{
	if (!set)
		return;
	close_request(set);
	for (size_t i = 0; i < set->lock_count; i++)
		listener_close(set->locks[i].listener);
	address_prefetch_clear(&set->context->listen_prefetch);
	free(set->locks);
	free(set);
}
