/* Hides AVX-512, VNNI and AMX from a process that preloads this, since ONNX Runtime has no setting for that.
 * Linux is asked to trap the CPUID instruction, and the handler answers it with those bits cleared. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    unsigned char *code = (unsigned char *)registers[REG_RIP];
    if (code[0] != 0x0f || code[1] != 0xa2) { /* a real fault, which now happens again */
        signal(number, SIG_DFL);
        return;
    }
    unsigned leaf = registers[REG_RAX], part = registers[REG_RCX], a, b, c, d;
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, part, a, b, c, d);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    if (leaf == 7 && part == 0) {
        b &= ~0xdc230000; /* AVX-512 F, DQ, IFMA, PF, ER, CD, BW and VL */
        c &= ~0x00005842; /* its VBMI, VBMI2, VNNI, BITALG and VPOPCNTDQ */
        d &= ~0x03c0010c; /* its other extensions, and AMX */
    } else if (leaf == 7 && part == 1) {
        a = d = 0; /* AVX-VNNI, bfloat16 and AVX10 */
    }
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0)) {
        perror("this kernel or processor can't trap CPUID");
        _exit(1);
    }
}
