/* Bare-metal firmware around an exported policy. It prints what it measures through semihosting.

   With STEP it measures policy_step, and with CHECK it runs the recorded cases. With neither it is
   the empty firmware whose size benchmarks/devices.py subtracts. */
#include <stdint.h>

#include "policy.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
#define SYSTICK_MAX 0xFFFFFFu
#define PAINT 0xC0FFEE11u

enum { WRITE_TEXT = 0x04, EXIT = 0x18, FINISHED = 0x20026, FAILED = 0x20023 };

extern uint32_t data_start[], data_end[], data_in_flash[], bss_end[], stack_top[];

static void semihosting(uint32_t operation, uintptr_t argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

__attribute__((noinline)) static void report(const char *name, uint32_t number) {
    char digits[13] = "           \n";
    for (int place = 10; place == 10 || number; --place, number /= 10) {
        digits[place] = (char)('0' + number % 10);
    }
    semihosting(WRITE_TEXT, (uintptr_t)name);
    semihosting(WRITE_TEXT, (uintptr_t)digits);
}

__attribute__((noinline)) static void measure(void) {
    report("structure_bytes", sizeof(policy_input) + sizeof(policy_output));
#ifdef STEP
    policy_input in = {.observation = {0.6f, 0.8f, 0.3f}};
    policy_output out;
    volatile uint32_t *stack, *word;
    __asm__ volatile("mov %0, sp" : "=r"(stack));
    for (word = bss_end; word < stack; ++word) *word = PAINT;
    SYSTICK_RELOAD = SYSTICK_MAX;
    SYSTICK_VALUE = 0;
    SYSTICK_CONTROL = 5; /* On, with the processor's clock. */
    policy_step(&in, &out);
    const uint32_t ticks = SYSTICK_MAX - SYSTICK_VALUE;
    for (word = bss_end; *word == PAINT; ++word) {}
    report("stack_bytes", (uint32_t)(stack - word) * sizeof *word);
    report("ticks", ticks);
#endif
#ifdef CHECK
    report("failed_cases", (uint32_t)policy_check());
#endif
}

void reset(void) {
    COPROCESSOR_ACCESS |= 0xFu << 20; /* Turns the floating-point unit on. */
    __asm__ volatile("dsb; isb" ::: "memory");
    for (volatile uint32_t *word = data_start; word < bss_end; ++word) {
        *word = word < data_end ? data_in_flash[word - data_start] : 0;
    }
    measure();
    semihosting(EXIT, FINISHED);
}

static void fault(void) { semihosting(EXIT, FAILED); }

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
