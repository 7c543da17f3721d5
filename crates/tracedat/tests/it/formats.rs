//! Event formats: fields of each shape, and the tables in a print format.

use tracedat::{Endian, Format};

fn format(fields: &str, print_fmt: &str) -> Format {
    let text = format!("name: demo\nID: 7\nformat:\n{fields}\n\nprint fmt: {print_fmt}\n");
    Format::parse("test", &text, Endian::Little).unwrap()
}

#[test]
fn fields_are_read_by_their_declaration() {
    let format = format(
        "\tfield:s8 small;\toffset:0;\tsize:1;\tsigned:1;\n\
         \tfield:char comm[TASK_COMM_LEN + 1];\toffset:1;\tsize:3;\tsigned:0;\n\
         \tfield:__data_loc unsigned long[] mask;\toffset:4;\tsize:4;\tsigned:0;\n\
         \tfield:const char * reason;\toffset:4;\tsize:4;\n\
         \tfield:char buf;\toffset:10;\tsize:0;\tsigned:1;",
        "\"\"",
    );
    let field = |name| format.field(name).unwrap();
    let payload = b"\xffa\0b\x08\0\x02\0\x05\0tail\0\0";
    assert_eq!((field("small").int(payload), field("small").uint(payload)), (Some(-1), Some(255)));
    assert_eq!((field("comm").text(payload), field("comm").int(payload)), (Some(&b"a"[..]), None));
    assert_eq!(field("mask").bytes(payload), Some(&[5, 0][..]));
    assert_eq!(field("buf").text(payload), Some(&b"tail"[..]));
    assert_eq!(["comm", "mask", "reason", "buf"].map(|name| field(name).is_text()), [true, false, false, true]);
    assert_eq!((field("mask").bytes(&payload[..9]), field("reason").uint(&payload[..7])), (None, None));
    assert_eq!(format.field("absent"), None);
}

#[test]
fn symbolic_tables_hold_the_entries_that_are_constant() {
    let print_fmt = r#""%s %s", __print_symbolic((REC->a & 0xff), { 0x040 + 14, "PF excp" }, { (((0x1aUL))), "A_" "B" },
        { UNRESOLVED, "x" }, { -1, "all })" }, { 1 << 2 | 1, "five" }, { (unsigned long)010, "eight" }, { -1, ((void *)0) }),
        __print_flags(REC->b, "|", { 1, "flag" }), __print_symbolic(REC->b, {0, "IRQ" })"#;
    let table = |entries: &[(u64, &str)]| Vec::from_iter(entries.iter().map(|&(value, name)| (value, name.to_owned())));
    let first = table(&[(0x4e, "PF excp"), (0x1a, "A_B"), (u64::MAX, "all })"), (5, "five"), (8, "eight")]);
    assert_eq!(format("", print_fmt).symbolic_tables(), [first, table(&[(0, "IRQ")])]);
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let print_fmt = format!("__print_symbolic(x, {{ {}1, \"deep\" }})", "(".repeat(100_000));
    assert_eq!(format("", &print_fmt).symbolic_tables(), [[]]);
}
