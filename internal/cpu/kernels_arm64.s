//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// R4 to R9 point at the rows of c, and R10 to R15 at those of a. V8 to V31 hold
// the sums, four registers a row. These macros take a row's two pointers and its sums.
#define EACH_ROW(op) \
	op(R4, R10, V8, V9, V10, V11); \
	op(R5, R11, V12, V13, V14, V15); \
	op(R6, R12, V16, V17, V18, V19); \
	op(R7, R13, V20, V21, V22, V23); \
	op(R8, R14, V24, V25, V26, V27); \
	op(R9, R15, V28, V29, V30, V31)

#define CLEAR(pc, pa, s0, s1, s2, s3) \
	VMOVI $0, s0.B16; \
	VMOVI $0, s1.B16; \
	VMOVI $0, s2.B16; \
	VMOVI $0, s3.B16

#define LOAD(pc, pa, s0, s1, s2, s3) VLD1 (pc), [s0.S4, s1.S4, s2.S4, s3.S4]

#define STORE(pc, pa, s0, s1, s2, s3) VST1 [s0.S4, s1.S4, s2.S4, s3.S4], (pc)

// The sums gain V4 times V0 to V3.
#define FMA(s0, s1, s2, s3) \
	VFMLA V0.S4, V4.S4, s0.S4; \
	VFMLA V1.S4, V4.S4, s1.S4; \
	VFMLA V2.S4, V4.S4, s2.S4; \
	VFMLA V3.S4, V4.S4, s3.S4

#define STEP(pc, pa, s0, s1, s2, s3) \
	VLD1R.P (pa)(R2), [V4.S4]; \
	FMA(s0, s1, s2, s3)

#define ADD_OLD(pc, pa, s0, s1, s2, s3) \
	VLD1 (pc), [V0.S4, V1.S4, V2.S4, V3.S4]; \
	FMA(s0, s1, s2, s3)

// func panelNEON(c, a *[6]*float32, b *float32, depth, aCol int, mode tileMode)
TEXT ·panelNEON(SB), NOSPLIT, $0-48
	MOVD c+0(FP), R0
	LDP  (R0), (R4, R5)
	LDP  16(R0), (R6, R7)
	LDP  32(R0), (R8, R9)
	MOVD a+8(FP), R0
	LDP  (R0), (R10, R11)
	LDP  16(R0), (R12, R13)
	LDP  32(R0), (R14, R15)
	MOVD b+16(FP), R0
	MOVD depth+24(FP), R1
	MOVD aCol+32(FP), R2
	LSL  $2, R2
	MOVD mode+40(FP), R3

	EACH_ROW(CLEAR)
	CMP $const_resume, R3
	BNE loop
	EACH_ROW(LOAD)

loop:
	CBZ    R1, summed
	VLD1.P 64(R0), [V0.S4, V1.S4, V2.S4, V3.S4]
	EACH_ROW(STEP)
	SUB    $1, R1
	B      loop

summed:
	CMP $const_add, R3
	BNE store

	// The assembler has no vector add of floats, so multiply by 1.
	MOVD $0x3f800000, R1
	VDUP R1, V4.S4
	EACH_ROW(ADD_OLD)

store:
	EACH_ROW(STORE)
	RET

// func transposeNEON(dst, src []float32, dstRow, srcRow, cols, ahead int)
TEXT ·transposeNEON(SB), NOSPLIT, $0-80
	MOVD dst_base+0(FP), R0
	MOVD src_base+24(FP), R4
	MOVD dstRow+48(FP), R1
	MOVD srcRow+56(FP), R2
	MOVD cols+64(FP), R3
	LSL  $2, R1
	ADD  R2<<2, R4, R5
	ADD  R2<<2, R5, R6
	ADD  R2<<2, R6, R7

square:
	VLD1.P 16(R4), [V0.S4]
	VLD1.P 16(R5), [V1.S4]
	VLD1.P 16(R6), [V2.S4]
	VLD1.P 16(R7), [V3.S4]
	VZIP1  V2.S4, V0.S4, V4.S4
	VZIP2  V2.S4, V0.S4, V5.S4
	VZIP1  V3.S4, V1.S4, V6.S4
	VZIP2  V3.S4, V1.S4, V7.S4
	VZIP1  V6.S4, V4.S4, V0.S4
	VZIP2  V6.S4, V4.S4, V1.S4
	VZIP1  V7.S4, V5.S4, V2.S4
	VZIP2  V7.S4, V5.S4, V3.S4
	VST1.P [V0.S4], (R0)(R1)
	VST1.P [V1.S4], (R0)(R1)
	VST1.P [V2.S4], (R0)(R1)
	VST1.P [V3.S4], (R0)(R1)
	SUBS   $4, R3
	BGT    square
	RET

#define SPLIT(pairs, first) \
	VSHL $16, pairs.S4, first.S4; \
	VAND V8.B16, pairs.B16, pairs.B16

// func widenNEON(dst, src []float32, width int)
TEXT ·widenNEON(SB), NOSPLIT, $0-56
	MOVD dst_base+0(FP), R0
	MOVD dst_len+8(FP), R2
	MOVD src_base+24(FP), R1
	MOVD $0xffff0000, R3
	VDUP R3, V8.S4

row:
	VLD1.P 64(R1), [V4.S4, V5.S4, V6.S4, V7.S4]
	SPLIT(V4, V0)
	SPLIT(V5, V1)
	SPLIT(V6, V2)
	SPLIT(V7, V3)
	VST1.P [V0.S4, V1.S4, V2.S4, V3.S4], 64(R0)
	VST1.P [V4.S4, V5.S4, V6.S4, V7.S4], 64(R0)
	SUBS   $(2*const_neonWidth), R2
	BGT    row
	RET
