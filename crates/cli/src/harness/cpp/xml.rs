//! Reads the XML that the frameworks write one level at a time, so that a long file needs no tree.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};
use std::path::Path;
use std::{fs, io, iter};

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

#[derive(Clone)]
pub struct Element<'a> {
    tag: BytesStart<'a>,
    /// With its tags.
    pub source: &'a str,
    content: &'a str,
}

/// The library skips this at the start of a text, and leaves it out of its positions.
const BYTE_ORDER_MARK: char = '\u{feff}';

/// The top-level elements of `text`, up to its first fault.
pub fn elements(text: &str) -> impl Iterator<Item = Element<'_>> {
    let text = text.trim_start_matches(BYTE_ORDER_MARK);
    let mut reader = Reader::from_str(text);
    iter::from_fn(move || {
        loop {
            let start = reader.buffer_position() as usize;
            let (tag, content) = match reader.read_event().ok()? {
                Event::Empty(tag) => (tag, 0..0),
                Event::Start(tag) => {
                    let content = reader.read_to_end(tag.name()).ok()?;
                    (tag, content)
                }
                Event::Eof => return None,
                _ => continue,
            };
            return Some(Element {
                tag,
                source: &text[start..reader.buffer_position() as usize],
                content: &text[content.start as usize..content.end as usize],
            });
        }
    })
}

/// The first start tag in `text`, as an element with nothing in it. `None` until the tag is whole.
pub fn opening(text: &str) -> Option<Element<'_>> {
    let text = text.trim_start_matches(BYTE_ORDER_MARK);
    let mut reader = Reader::from_str(text);
    loop {
        match reader.read_event().ok()? {
            Event::Start(tag) | Event::Empty(tag) => {
                let source = &text[..reader.buffer_position() as usize];
                let content = "";
                return Some(Element {
                    tag,
                    source,
                    content,
                });
            }
            Event::Eof => return None,
            _ => {}
        }
    }
}

pub fn read(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into())
}

pub fn unescaped(text: &str) -> Cow<'_, str> {
    unescape(text).unwrap_or(text.into())
}

impl<'a> Element<'a> {
    pub fn name(&self) -> &str {
        self.tag.name().0
    }

    pub fn attributes(&self) -> impl Iterator<Item = (&str, String)> {
        let mut attributes = self.tag.attributes();
        attributes.with_checks(false);
        (attributes.flatten()).map(|it| (it.key.0, unescaped(&it.value).into()))
    }

    /// Whether it can be copied into another document. GoogleTest does not escape the name of a
    /// property, so one with a quote in it breaks GoogleTest's own file.
    pub fn has_plain_keys(&self) -> bool {
        self.attributes().all(|(key, _)| is_plain_key(key))
            && self.children().all(|it| it.has_plain_keys())
    }

    /// Empty if it has none.
    pub fn attribute(&self, name: &str) -> String {
        let found = self.tag.try_get_attribute(name).ok().flatten();
        found.map_or_else(String::new, |it| unescaped(&it.value).into())
    }

    pub fn children(&self) -> impl Iterator<Item = Element<'a>> + use<'a> {
        elements(self.content)
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = Element<'a>> + use<'a> {
        self.children().filter(move |child| child.name() == name)
    }

    pub fn child(&self, name: &'static str) -> Option<Element<'a>> {
        self.all(name).next()
    }

    pub fn text(&self) -> String {
        let rest = self.content.trim_start_matches(BYTE_ORDER_MARK);
        let marks = &self.content[..self.content.len() - rest.len()];
        let (mut reader, mut text) = (Reader::from_str(rest), String::from(marks));
        loop {
            match reader.read_event() {
                Ok(Event::Text(part)) => text += &part.into_inner(),
                Ok(Event::CData(part)) => text += &part.into_inner(),
                Ok(Event::GeneralRef(name)) => {
                    text += &unescaped(&format!("&{};", name.into_inner()))
                }
                Ok(Event::Eof) | Err(_) => return text,
                Ok(_) => {}
            }
        }
    }
}

/// Shows as the text of an element.
pub struct Text<'a>(pub &'a str);

/// Shows as ` name="value"`.
pub struct Attribute<'a, T>(pub &'a str, pub T);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        escape(f, self.0, false)
    }
}

impl<T: Display> Display for Attribute<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, " {}=\"", self.0)?;
        escape(f, &self.1.to_string(), true)?;
        f.write_char('"')
    }
}

pub fn is_plain_key(key: &str) -> bool {
    !key.contains(['"', '\'', '<', '>'])
}

/// The library's own escaping lets through the control characters that XML forbids.
fn escape(f: &mut fmt::Formatter<'_>, text: &str, is_value: bool) -> fmt::Result {
    text.chars().try_for_each(|character| match character {
        '<' => f.write_str("&lt;"),
        '>' => f.write_str("&gt;"),
        '&' => f.write_str("&amp;"),
        '"' if is_value => f.write_str("&quot;"),
        '\t' | '\n' if !is_value => f.write_char(character),
        '\t' | '\n' | '\r' => write!(f, "&#x{:02X};", u32::from(character)),
        ..' ' | '\u{fffe}' | '\u{ffff}' => Ok(()),
        _ => f.write_char(character),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_shifts_nothing() {
        let text = "\u{feff}\u{feff}<a>\u{feff}é<b/></a>";
        let root = elements(text).next().unwrap();
        assert_eq!(root.child("b").unwrap().source, "<b/>");
        assert_eq!(root.text(), "\u{feff}é");
        assert_eq!(opening("\u{feff}<é>").unwrap().source, "<é>");
    }

    #[test]
    fn any_text_comes_back_as_text() {
        let text = "<a b=\"c\">]]> &amp; é\n\t\r";
        let source = format!("<x{}>{}</x>", Attribute("y", text), Text(text));
        let both = format!("<?xml version=\"1.0\"?>\n{source}<z/><broken>");
        let found = Vec::from_iter(elements(&both));
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| it.source)),
            [&source, "<z/>"]
        );
        assert_eq!(
            (found[0].attribute("y"), found[0].text()),
            (text.into(), text.into())
        );
        assert_eq!(Text("a\u{1b}\0b").to_string(), "ab");
    }
}
