#include "base/memory.h"

#include <err.h>
#include <malloc.h>
#include <string.h>
#include <unistd.h>

constexpr int HEAP_MMAP_THRESHOLD = 4 << 20;
constexpr int HEAP_TRIM_THRESHOLD = 16 << 20;

bool memory_is_zero(const void *data, size_t size)
{
	const unsigned char *bytes = data;

	return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

void memory_tune_heap(void)
{
	mallopt(M_MMAP_THRESHOLD, HEAP_MMAP_THRESHOLD);
	mallopt(M_TRIM_THRESHOLD, HEAP_TRIM_THRESHOLD);
	mallopt(M_ARENA_MAX, 1);
}

void memory_exit_exhausted(void)
{
	warnx("out of memory (--memory limits buffered data)");
	_exit(EXIT_FAILURE); /* a library's exit handler may need a lock that the caller holds */
}

void *memory_check_allocation(void *pointer)
{
	if (!pointer)
		memory_exit_exhausted();
	return pointer;
}

/* glibc's calloc() bypasses the tcache, and compilers turn malloc() with memset() into calloc(). */
void *memory_allocate_zeroed(size_t count, size_t size)
{
	if (count != 1)
		return memory_check_allocation(calloc(MAX(count, 1), size));

	void *memory = memory_check_allocation(malloc(size));

	explicit_bzero(memory, size);
	return memory;
}

void *memory_reallocate(void *pointer, size_t count, size_t size)
{
	return memory_check_allocation(reallocarray(pointer, MAX(count, 1), size));
}
