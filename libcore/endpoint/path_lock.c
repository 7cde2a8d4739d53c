#include "endpoint/path_lock.h"

#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "net/abstract_socket.h"
#include "net/listener.h"

struct path_lock {
	struct engine_context *engine;
	struct task *owner;
	struct address address;
	struct listener *listener; /* nullptr unless this process holds the lock */
	uint64_t next_attempt_ns;
	uint64_t deadline_ns;
	bool is_settled;
};

struct path_lock *path_lock_create(struct engine_context *engine, const char *real_path,
				   struct task *owner)
{
	struct path_lock *lock = NEW(struct path_lock);

	*lock = (struct path_lock){
		.engine = engine,
		.owner = owner,
		.address = abstract_socket_get_lock_address(real_path),
		.deadline_ns = compute_deadline(task_get_time(owner) + LOCK_RELEASE_TIMEOUT_NS,
						engine->limits.timeout_ns),
	};
	return lock;
}

static bool try_listen(struct path_lock *lock)
{
	struct error *error = nullptr;

	lock->listener = listener_open(&lock->address, &(struct address_prefetch){}, SOCK_SEQPACKET,
				       lock->owner, nullptr, lock->engine->log, &error);
	free(error);
	return lock->listener != nullptr;
}

/* Returns false if no process of this user holds the lock. */
static bool send_request(const struct path_lock *lock)
{
	int fd = abstract_socket_connect(&lock->address);

	if (fd >= 0)
		close(fd);
	return fd >= 0;
}

bool path_lock_poll(struct path_lock *lock)
{
	uint64_t now_ns = task_get_time(lock->owner);

	if (lock->is_settled || !task_poll_deadline(lock->owner, lock->next_attempt_ns))
		return lock->is_settled;
	if (!try_listen(lock) && now_ns < lock->deadline_ns && send_request(lock)) {
		lock->next_attempt_ns = now_ns + LOCK_REQUEST_INTERVAL_NS;
		task_wake_at(lock->owner, lock->next_attempt_ns);
		return false;
	}
	/* The holder may have released the lock between the two calls. */
	if (!lock->listener)
		try_listen(lock);
	lock->is_settled = true;
	return true;
}

bool path_lock_consume_request(struct path_lock *lock)
{
	struct socket_address peer;
	bool is_requested = false;

	for (int fd; lock->listener && (fd = listener_accept(lock->listener, &peer)) >= 0;
	     close(fd))
		is_requested |= abstract_socket_is_same_user(fd);
	return is_requested;
}

void path_lock_destroy(struct path_lock *lock)
{
	if (lock)
		listener_close(lock->listener);
	free(lock);
}
