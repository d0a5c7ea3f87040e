//! The driver's linker. What it gives is PTX, which loads here and on a GPU.

use std::ffi::{CString, c_char};
use std::sync::Mutex;

use super::image;
use super::module::{Code, Logs};
use crate::pointer::{In, Out};
use crate::status::{Result, Status};
use crate::table::Table;

const PTX: u32 = 1;
const LIBRARY: u32 = 4;

struct Link {
    logs: Logs,
    inputs: Vec<String>,
    result: CString,
}

static LINKS: Mutex<Table<Link>> = Mutex::new(Table::new(Status::INVALID_HANDLE));

fn add(link: u64, kind: u32, bytes: &[u8]) -> Result {
    let mut links = crate::lock(&LINKS);
    let link = links.get(link)?;
    match image::ptx_in_file(bytes).and_then(|text| Code::parse_part(&text).map(|_| text)) {
        Ok(text) => link.inputs.push(text),
        // As the device runtime is, which clients add in case. A kernel that calls into it is refused by name.
        Err(_) if kind == LIBRARY => {}
        Err(refusal) if kind == PTX && refusal.0 == Status::INVALID_IMAGE => return Err(Status::INVALID_PTX),
        Err(refusal) => return Err(link.logs.refuse(refusal)),
    }
    Ok(())
}

calls! {
    fn cuLinkCreate_v2(count: u32, options: In<'_, u32>, values: In<'_, u64>, out: Out<'_, u64>) {
        super::current()?;
        let link = Link { logs: Logs::new(count, options, values)?, inputs: Vec::new(), result: CString::default() };
        out.required()?.set(crate::lock(&LINKS).insert(link))
    }

    fn cuLinkAddData_v2(link: u64, kind: u32, data: In<'_, u8>, len: usize) {
        add(link, kind, data.bytes(len)?)
    }

    fn cuLinkAddFile_v2(link: u64, kind: u32, path: In<'_, c_char>) {
        add(link, kind, &image::read_file(path)?)
    }

    fn cuLinkComplete(link: u64, out: Out<'_, *const c_char>, len: Out<'_, usize>) {
        let mut links = crate::lock(&LINKS);
        let link = links.get(link)?;
        let text = image::link(&link.inputs).and_then(|text| Code::parse(&text).map(|_| text));
        let text = text.map_err(|refusal| link.logs.refuse(refusal));
        link.result = CString::new(text.map_err(|_| Status::UNKNOWN)?).map_err(|_| Status::INVALID_PTX)?;
        len.offer(link.result.count_bytes() + 1);
        out.set(link.result.as_ptr())
    }

    fn cuLinkDestroy(link: u64) {
        crate::lock(&LINKS).remove(link).map(drop)
    }
}
