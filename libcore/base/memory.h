/* Checked allocation, and generic macros. */
#pragma once

#include <stddef.h>
#include <stdlib.h>
#include <sys/param.h> /* MIN, MAX and powerof2 */

#define CONTAINER_OF(pointer, type, member)                                                        \
	((type *)(void *)((char *)(pointer) - offsetof(type, member)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)

/* Returns a zero-initialized object of `type`, for free(). */
#define NEW(type) ((type *)memory_allocate_zeroed(1, sizeof(type)))

/* Appends a value to the allocated array `items`, and increments its length `count`. */
#define ARRAY_APPEND(items, count, ...)                                                            \
	((items) = memory_reallocate(items, (count) + 1, sizeof(typeof(*(items)))),                \
	 (items)[(count)++] = (__VA_ARGS__))

/* The same for a long array, which only this macro may allocate: its capacity doubles. */
#define ARRAY_APPEND_DOUBLING(items, count, ...)                                                   \
	((items) = powerof2(count)                                                                 \
			   ? memory_reallocate(items, 2 * (count), sizeof(typeof(*(items))))       \
			   : (items),                                                              \
	 (items)[(count)++] = (__VA_ARGS__))

/*
 * These never return nullptr. Budgets bound what input can make a program allocate, so exhaustion
 * is a system failure. It is the only case in which libcore exits, with status 1.
 */
[[gnu::returns_nonnull]] void *memory_allocate_zeroed(size_t count, size_t size);
[[gnu::returns_nonnull]] void *memory_reallocate(void *pointer, size_t count, size_t size);

/* Returns `pointer`, the result of a library's allocator, or exits if it is nullptr. */
[[gnu::returns_nonnull]] void *memory_check_allocation(void *pointer);

/* Exits after a library call has failed that can fail only for lack of memory. */
[[noreturn]] void memory_exit_exhausted(void);

/* Whether all `size` bytes of `data` are 0. */
bool memory_is_zero(const void *data, size_t size);

/* Keeps payload buffers on the heap: with mmap(), each would incur page faults. */
void memory_tune_heap(void);
