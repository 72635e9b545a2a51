//! Takes comments and indentation out of the widget's files, which saves a quarter of their compressed size.

/// It does not parse, so it suits only our own sources: no string there has `/**`, and none that spans lines needs
/// its spaces. Line breaks stay, as a statement may end with one.
pub fn script(source: &str) -> String {
    let mut pieces = source.split("/**");
    let first = pieces.next().unwrap_or_default();
    let code: String = [first].into_iter().chain(pieces.filter_map(|piece| Some(piece.split_once("*/")?.1))).collect();
    let lines = code.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//"));
    lines.flat_map(|line| [line, "\n"]).collect()
}
