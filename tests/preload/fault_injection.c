/*
 * Injects the fault that VPIPE_FAULT selects into the library calls of vpipe-* programs:
 *
 *   short-io      reads and writes are interrupted, or are short
 *   large-io      recv(), writev() and sendmsg() of more than 4K fail with EIO
 *   flush         fsync() and syncfs() fail with EIO
 *   one-flush     only the first fsync() fails, as after a writeback error
 *   close         close() of a file that is open for writing fails with EIO, as on NFS
 *   rename        renameat(), renameat2() and linkat() fail with EIO
 *   blocked-flush fsync() creates the file "flushing", and waits until "may-flush" exists
 *   blocked-open  open() of "slow" creates the file "opening", and waits until "may-open" exists
 *   blocked-spool mkostemp() and fallocate() create a file of their name, and wait for "may-NAME"
 *   threads       pthread_create() fails
 *   dns           far.test resolves to the addresses in the file "dns", once that exists
 *
 * These occur only if the file "fault" does not exist, and create it with the pid in it:
 *
 *   allocation N  the Nth allocation fails
 *   descriptors N the Nth new descriptor exceeds RLIMIT_NOFILE, unless no program needs N
 *   EIO N         the Nth intercepted system call fails with EIO
 *   KILL N        SIGKILL is raised before the Nth such call; likewise STOP and TERM
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name) ((typeof(&(name)))dlsym(RTLD_NEXT, #name))

constexpr size_t MAX_UNSPLIT_IO_SIZE = 128;
constexpr size_t LARGE_IO_SIZE = 4096;
constexpr rlim_t SUFFICIENT_FD_COUNT = 26;

static const char *fault_spec = "";
static pid_t target_pid; /* forked children get no countdown fault */
static atomic_long countdown;
static atomic_uint io_call_count, flush_count;

/* Returns false if a fault was recorded before. It neither allocates nor counts as a call. */
static bool record_fault()
{
	char pid[sizeof("2147483647\n")];
	int fd = open("fault", O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);

	syscall(SYS_write, fd, pid, snprintf(pid, sizeof(pid), "%d\n", target_pid));
	return syscall(SYS_close, fd) == 0;
}

static bool is_fault_selected(const char *name)
{
	return strncmp(fault_spec, name, strlen(name)) == 0;
}

[[gnu::constructor]] static void select_fault()
{
	const char *spec = getenv("VPIPE_FAULT");

	if (!spec || strncmp(program_invocation_short_name, "vpipe-", strlen("vpipe-")) != 0)
		return;
	fault_spec = spec;
	target_pid = getpid();
	if (strchr(fault_spec, ' '))
		countdown = strtol(strchr(fault_spec, ' '), nullptr, 10);
	rlim_t limit = STDERR_FILENO + (rlim_t)countdown;

	if (is_fault_selected("descriptors") && limit < SUFFICIENT_FD_COUNT && record_fault())
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit, limit });
}

/* Counts one call towards the fault `name`, and returns whether to inject it now. */
static bool tick_countdown(const char *name)
{
	return is_fault_selected(name) && getpid() == target_pid && --countdown == 0 &&
	       record_fault();
}

/* Counts an intercepted system call. Returns true, with errno set, if it must fail. */
static bool inject_syscall_fault()
{
	if (tick_countdown("KILL"))
		kill(target_pid, SIGKILL);
	if (tick_countdown("STOP"))
		kill(target_pid, SIGSTOP);
	if (tick_countdown("TERM"))
		kill(target_pid, SIGTERM);
	if (!tick_countdown("EIO"))
		return false;
	errno = EIO;
	return true;
}

static bool inject_named_fault(const char *name)
{
	if (strcmp(fault_spec, name) != 0)
		return false;
	errno = EIO;
	return true;
}

static bool is_short_io_selected()
{
	return strcmp(fault_spec, "short-io") == 0;
}

/* Returns false for a call that is interrupted, and otherwise may lower `*size`. */
static bool prepare_io(size_t *size)
{
	/* I/O on libev's eventfd is never interrupted, and must transfer all 8 bytes. */
	if (*size == sizeof(uint64_t))
		return true;
	if (!is_short_io_selected())
		return !inject_syscall_fault();
	unsigned random_byte = (io_call_count++ * 2654435761U) >> 24;

	if (random_byte < 64) {
		errno = EINTR;
		return false;
	}
	if (*size > MAX_UNSPLIT_IO_SIZE)
		*size = 1 + *size * random_byte / 256;
	return true;
}

/* The same for vectored I/O, which is reduced to `*first`. */
static bool prepare_vector_io(const struct iovec *vectors, struct iovec *first)
{
	*first = vectors[0];
	return prepare_io(&first->iov_len);
}

static bool inject_large_io_fault(const struct iovec *vectors, size_t count)
{
	size_t size = 0;

	for (size_t i = 0; i < count; i++)
		size += vectors[i].iov_len;
	return size > LARGE_IO_SIZE && inject_named_fault("large-io");
}

int close(int fd)
{
	struct stat status;
	bool was_written = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
			   (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
	int result = REAL(close)(fd);

	return was_written && inject_named_fault("close") ? -1 : result;
}

ssize_t read(int fd, void *data, size_t size)
{
	return prepare_io(&size) ? REAL(read)(fd, data, size) : -1;
}

ssize_t pread64(int fd, void *data, size_t size, off64_t offset)
{
	return prepare_io(&size) ? REAL(pread64)(fd, data, size, offset) : -1;
}

ssize_t recv(int fd, void *data, size_t size, int flags)
{
	if (size > LARGE_IO_SIZE && inject_named_fault("large-io"))
		return -1;
	return prepare_io(&size) ? REAL(recv)(fd, data, size, flags) : -1;
}

ssize_t write(int fd, const void *data, size_t size)
{
	return prepare_io(&size) ? REAL(write)(fd, data, size) : -1;
}

ssize_t splice(int in, off64_t *in_offset, int out, off64_t *out_offset, size_t size,
	       unsigned flags)
{
	return prepare_io(&size) ? REAL(splice)(in, in_offset, out, out_offset, size, flags) : -1;
}

ssize_t tee(int in, int out, size_t size, unsigned flags)
{
	return prepare_io(&size) ? REAL(tee)(in, out, size, flags) : -1;
}

ssize_t writev(int fd, const struct iovec *vectors, int count)
{
	struct iovec first;

	if (inject_syscall_fault() || inject_large_io_fault(vectors, (size_t)count))
		return -1;
	if (!is_short_io_selected() || count == 0)
		return REAL(writev)(fd, vectors, count);
	return prepare_vector_io(vectors, &first) ? REAL(writev)(fd, &first, 1) : -1;
}

ssize_t pwritev64(int fd, const struct iovec *vectors, int count, off64_t offset)
{
	struct iovec first;

	if (!is_short_io_selected() || count == 0)
		return REAL(pwritev64)(fd, vectors, count, offset);
	return prepare_vector_io(vectors, &first) ? REAL(pwritev64)(fd, &first, 1, offset) : -1;
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	struct iovec first;
	struct msghdr short_message = { .msg_iov = &first, .msg_iovlen = 1 };

	if (inject_syscall_fault() || inject_large_io_fault(message->msg_iov, message->msg_iovlen))
		return -1;
	if (!is_short_io_selected() || message->msg_iovlen == 0 || message->msg_control)
		return REAL(sendmsg)(fd, message, flags);
	return prepare_vector_io(message->msg_iov, &first)
		       ? REAL(sendmsg)(fd, &short_message, flags)
		       : -1;
}

static void wait_for_release(const char *marker_path, const char *release_path)
{
	mknod(marker_path, S_IFREG | S_IRUSR, 0);
	while (access(release_path, F_OK) < 0)
		usleep(10000);
}

int open64(const char *path, int flags, ...)
{
	va_list arguments;

	va_start(arguments);
	mode_t mode = __OPEN_NEEDS_MODE(flags) ? va_arg(arguments, mode_t) : 0;

	va_end(arguments);
	if (strcmp(fault_spec, "blocked-open") == 0 && strcmp(path, "slow") == 0)
		wait_for_release("opening", "may-open");
	return openat(AT_FDCWD, path, flags, mode);
}

int mkostemp64(char *template, int flags)
{
	if (strcmp(fault_spec, "blocked-spool") == 0)
		wait_for_release("mkostemp", "may-mkostemp");
	return REAL(mkostemp64)(template, flags);
}

int fallocate64(int fd, int mode, off64_t offset, off64_t size)
{
	if (strcmp(fault_spec, "blocked-spool") == 0)
		wait_for_release("fallocate", "may-fallocate");
	return REAL(fallocate64)(fd, mode, offset, size);
}

int fsync(int fd)
{
	if (strcmp(fault_spec, "blocked-flush") == 0)
		wait_for_release("flushing", "may-flush");
	if (flush_count++ == 0 && inject_named_fault("one-flush"))
		return -1;
	return inject_syscall_fault() || inject_named_fault("flush") ? -1 : REAL(fsync)(fd);
}

int syncfs(int fd)
{
	return inject_named_fault("flush") ? -1 : REAL(syncfs)(fd);
}

int renameat(int from_directory, const char *from, int to_directory, const char *to)
{
	return inject_syscall_fault() || inject_named_fault("rename")
		       ? -1
		       : REAL(renameat)(from_directory, from, to_directory, to);
}

int renameat2(int from_directory, const char *from, int to_directory, const char *to,
	      unsigned flags)
{
	return inject_syscall_fault() || inject_named_fault("rename")
		       ? -1
		       : REAL(renameat2)(from_directory, from, to_directory, to, flags);
}

int linkat(int from_directory, const char *from, int to_directory, const char *to, int flags)
{
	return inject_named_fault("rename")
		       ? -1
		       : REAL(linkat)(from_directory, from, to_directory, to, flags);
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	return inject_syscall_fault() ? -1 : REAL(connect)(fd, address, size);
}

int accept4(int fd, __SOCKADDR_ARG address, socklen_t *size, int flags)
{
	return inject_syscall_fault() ? -1 : REAL(accept4)(fd, address, size, flags);
}

pid_t fork()
{
	return inject_syscall_fault() ? -1 : REAL(fork)();
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
		   void *(*start_routine)(void *), void *argument)
{
	return inject_named_fault("threads")
		       ? EAGAIN
		       : REAL(pthread_create)(thread, attributes, start_routine, argument);
}

int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
		struct addrinfo **list)
{
	struct addrinfo numeric = *hints;
	char address[INET6_ADDRSTRLEN];
	int result = EAI_NONAME;
	FILE *file;

	if (strcmp(fault_spec, "dns") != 0 || !host || strcmp(host, "far.test") != 0)
		return REAL(getaddrinfo)(host, service, hints, list);
	while (!(file = fopen("dns", "re")))
		usleep(10000);
	numeric.ai_flags |= AI_NUMERICHOST;
	while (fscanf(file, "%45s", address) == 1 &&
	       (result = REAL(getaddrinfo)(address, service, &numeric, list)) == 0)
		list = &(*list)->ai_next;
	fclose(file);
	return result;
}

/* dlsym() allocates, so the allocator is called by glibc's internal names. */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);

static bool inject_allocation_fault()
{
	if (!tick_countdown("allocation"))
		return false;
	errno = ENOMEM;
	return true;
}

void *malloc(size_t size)
{
	return inject_allocation_fault() ? nullptr : __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	return inject_allocation_fault() ? nullptr : __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
	return inject_allocation_fault() ? nullptr : __libc_realloc(old, size);
}
