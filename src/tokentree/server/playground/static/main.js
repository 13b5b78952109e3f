import { setUpBeams } from "./beams.js";
import { setUpChat } from "./chat.js";
import { setUpChoose } from "./choose.js";
import { setUpComplete } from "./complete.js";
import { setUpEdit } from "./edit.js";
import { setUpExtract } from "./extract.js";
import { setUpHeader } from "./header.js";

setUpComplete();
setUpChoose();
setUpEdit();
setUpBeams();
setUpExtract();
setUpChat();
setUpHeader();
