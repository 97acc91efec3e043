//! The kernels that steer a CUDA graph, and the one that makes its copies. No program changes them.

use crate::{Arch, module_header};

/// Threads in a block of `copy`, each of which moves 16 bytes at a time.
pub const COPY_THREADS: u32 = 256;

/// A module with these entries, whose parameters are all 64 bits wide:
///
/// - `test(condition, predicate, stop)`: whether the predicate's byte is set, and the stop word not;
/// - `count(condition, counter, start, stop)`: whether any trips are left, and the stop word is not
///   set. It sets the counter to `start` first, unless that is zero, and takes one trip from it;
/// - `pick(condition, index, last)`: the lesser of the `u32` at `index` and `last`;
/// - `copy(table)`: the table has the blocks for each copy, and then `copies` entries of source,
///   destination and length.
pub fn steering_module(arch: Arch, copies: usize) -> String {
    let (start, table_bytes) = (arch.kernel_start(), 8 + 24 * copies);
    let steering = |name: &str, count: usize, body: &str| {
        let parameters: Vec<_> = (0..count).map(|i| format!(".param .u64 a{i}")).collect();
        let loads = (0..count).map(|i| format!("\tld.param.u64 %a{i}, [a{i}];\n"));
        format!(
            "\n.visible .entry {name}({})\n{{
	.reg .b64 %a<4>, %left;
	.reg .b32 %value, %stop;
	.reg .pred %p;
{start}{}{body}
	{{
	.param .b64 condition;
	.param .b32 value;
	st.param.b64 [condition], %a0;
	st.param.b32 [value], %value;
	call.uni cudaGraphSetConditional, (condition, value);
	}}
	ret;\n}}\n",
            parameters.join(", "),
            loads.collect::<String>(),
        )
    };
    let unless_stopped = |stop: &str| {
        format!(
            "
	ld.volatile.global.u32 %stop, [{stop}];
	setp.eq.and.u32 %p, %stop, 0, %p;
	selp.b32 %value, 1, 0, %p;"
        )
    };
    let test = "\tld.global.u8 %value, [%a1];\n\tsetp.ne.u32 %p, %value, 0;";
    let count = "\tld.global.u64 %left, [%a1];
	setp.eq.u64 %p, %a2, 0;
	selp.b64 %left, %left, %a2, %p;
	setp.ne.u64 %p, %left, 0;
	sub.u64 %left, %left, 1;
	st.global.u64 [%a1], %left;";
    let pick = "\tld.global.u32 %value, [%a1];
	cvt.u32.u64 %stop, %a2;
	min.u32 %value, %value, %stop;";
    let copy = format!(
        "
.visible .entry copy(.param .align 8 .b8 table[{table_bytes}])
{{
	.reg .b64 %entry, %from, %to, %bytes, %whole, %at, %step, %x, %y;
	.reg .b32 %blocks, %copy, %block, %thread, %v<4>;
	.reg .pred %p;
{start}	ld.param.u32 %blocks, [table];
	mov.u32 %block, %ctaid.x;
	div.u32 %copy, %block, %blocks;
	rem.u32 %block, %block, %blocks;
	mov.u64 %entry, table;
	mad.wide.u32 %entry, %copy, 24, %entry;
	ld.param.u64 %from, [%entry+8];
	ld.param.u64 %to, [%entry+16];
	ld.param.u64 %bytes, [%entry+24];
	mov.u32 %thread, %tid.x;
	mad.lo.u32 %thread, %block, {COPY_THREADS}, %thread;
	mul.wide.u32 %at, %thread, 16;
	mul.wide.u32 %step, %blocks, 16 * {COPY_THREADS};
	and.b64 %whole, %bytes, -16;
VECTORS:
	setp.ge.u64 %p, %at, %whole;
	@%p bra TAIL;
	add.u64 %x, %from, %at;
	add.u64 %y, %to, %at;
	ld.global.v4.b32 {{%v0, %v1, %v2, %v3}}, [%x];
	st.global.v4.b32 [%y], {{%v0, %v1, %v2, %v3}};
	add.u64 %at, %at, %step;
	bra VECTORS;
TAIL:
	mad.wide.u32 %at, %thread, 1, %whole;
	setp.lt.u64 %p, %at, %bytes;
	add.u64 %x, %from, %at;
	add.u64 %y, %to, %at;
	@%p ld.global.u8 %v0, [%x];
	@%p st.global.u8 [%y], %v0;
	ret;
}}
"
    );
    [
        module_header(arch),
        ".extern .func cudaGraphSetConditional(.param .b64 condition, .param .b32 value);\n".into(),
        steering("test", 3, &(test.to_owned() + &unless_stopped("%a2"))),
        steering("count", 4, &(count.to_owned() + &unless_stopped("%a3"))),
        steering("pick", 3, pick),
        copy,
    ]
    .concat()
}
