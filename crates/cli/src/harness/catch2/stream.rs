//! Cuts the output of Catch2's XML reporter into cases as it comes.

use memchr::{memchr, memmem};

use crate::harness::cpp::xml;

/// Text has its `<` escaped, so these are always tags.
const START: &[u8] = b"<TestCase ";
const END: &[u8] = b"</TestCase>";
const RESULT: &str = "<OverallResult ";
const FATAL: &[u8] = b"<FatalErrorCondition";

pub enum Piece {
    /// What comes before the first case.
    Head(String),
    Start {
        name: String,
    },
    End {
        name: String,
        tag: String,
        element: String,
    },
}

#[derive(Default)]
pub struct Stream {
    /// From the start of the running case, or from the end of the last.
    unread: Vec<u8>,
    /// How much of that is known to hold no end.
    searched: usize,
    /// The running case's name and start tag.
    open: Option<(String, String)>,
    /// Catch2's signal handler has ended the running case here. It may have run in a forked process.
    fatal_end: Option<usize>,
    has_case: bool,
}

impl Stream {
    pub fn take(&mut self, bytes: &[u8]) -> Vec<Piece> {
        let (mut unread, mut at, mut pieces) = (std::mem::take(&mut self.unread), 0, Vec::new());
        unread.extend(bytes);
        while let Some(length) = match self.open {
            None => self.open_case(&unread[at..], &mut pieces),
            Some(_) => self.close_case(&unread[at..], &mut pieces),
        } {
            at += length;
        }
        unread.drain(..at);
        self.unread = unread;
        pieces
    }

    /// Returns how much is done with, or `None` to wait for more.
    fn open_case(&mut self, text: &[u8], pieces: &mut Vec<Piece>) -> Option<usize> {
        let start = memmem::find(text, START)?;
        let rest = &text[start..];
        let tag = String::from_utf8_lossy(
            &rest[..memchr(b'<', &rest[1..]).map_or(rest.len(), |it| it + 1)],
        );
        let tag = xml::opening(&tag)?;
        if !std::mem::replace(&mut self.has_case, true) {
            pieces.push(Piece::Head(String::from_utf8_lossy(&text[..start]).into()));
        }
        let name = tag.attribute("name");
        (self.open, self.searched) = (Some((name.clone(), tag.source.into())), 0);
        pieces.push(Piece::Start { name });
        Some(start)
    }

    fn close_case(&mut self, text: &[u8], pieces: &mut Vec<Piece>) -> Option<usize> {
        let Some(found) = memmem::find(&text[self.searched..], END) else {
            self.searched = self.searched.max(text.len().saturating_sub(END.len()));
            return None;
        };
        let end = self.searched + found + END.len();
        if memmem::find(&text[self.fatal_end.unwrap_or(0)..end], FATAL).is_some() {
            (self.fatal_end, self.searched) = (Some(end), end);
            return Some(0);
        }
        let (name, tag) = self.open.take()?;
        let mut element = String::from_utf8_lossy(&text[..end]).into_owned();
        if self.fatal_end.take().is_some() {
            element = format!("{tag}{}", &element[element.rfind(RESULT).unwrap_or(0)..]);
        }
        pieces.push(Piece::End { name, tag, element });
        Some(end)
    }

    pub fn has_begun(&self) -> bool {
        self.has_case || memmem::find(&self.unread, b"<Catch").is_some()
    }

    pub fn has_ended(&self) -> bool {
        self.open.is_none() && memmem::find(&self.unread, b"</Catch").is_some()
    }

    /// The case that was cut short, with what it had said until then. Otherwise what followed the last.
    pub fn finish(&mut self) -> Result<String, Piece> {
        let length = self.fatal_end.unwrap_or(self.unread.len());
        let mut element = String::from_utf8_lossy(&self.unread[..length]).into_owned();
        let Some((name, tag)) = self.open.clone() else {
            return Ok(element);
        };
        if self.fatal_end.is_none() {
            let sections = element.matches("<Section ").count();
            element += &"</Section>"
                .repeat(sections.saturating_sub(element.matches("</Section>").count()));
            element += "</TestCase>";
        }
        if xml::elements(&element).next().is_none() {
            element = format!("{tag}</TestCase>");
        }
        Err(Piece::End { name, tag, element })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cases_are_found_wherever_the_reads_end() {
        let text = "<Catch>\n<TestCase name=\"a > é\">x</TestCase><TestCase name=\"forks\">\
            <FatalErrorCondition/></TestCase></Catch><OverallResult a=\"1\"/></TestCase>\
            <TestCase name=\"c\"><Section name=\"s\">";
        for size in 1..text.len() {
            let mut stream = Stream::default();
            let mut pieces =
                Vec::from_iter(text.as_bytes().chunks(size).flat_map(|it| stream.take(it)));
            pieces.extend(stream.finish().err());
            let shown = pieces.into_iter().map(|piece| match piece {
                Piece::Head(text) | Piece::End { element: text, .. } => text,
                Piece::Start { name } => format!("+{name}"),
            });
            assert_eq!(
                String::from_iter(shown),
                "<Catch>\n+a > é<TestCase name=\"a > é\">x</TestCase>+forks<TestCase name=\"forks\">\
                 <OverallResult a=\"1\"/></TestCase>+c<TestCase name=\"c\"><Section name=\"s\"></Section></TestCase>"
            );
        }
    }
}
